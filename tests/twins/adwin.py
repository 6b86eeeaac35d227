"""ADWIN with the test as its paper states it, on a plain array of the window's values."""

import math

import numpy as np


def adwin_alarms(values, period, n_buckets, min_values, delta):
    alarms, start = [], 0
    for end in range(len(values)):
        window = values[start : end + 1]
        n = len(window)
        if n % period or n < 2:
            continue
        confidence = math.log(2 / (delta / math.log(n)))
        sizes = [2**level for level in range(n.bit_length())]
        for cut in (cut for size in sizes for cut in range(size, n + 1, 2 * size)[-n_buckets:]):
            if min(cut, n - cut) >= min_values:
                m = 1 / (1 / cut + 1 / (n - cut))
                bound = math.sqrt(2 / m * window.var() * confidence) + 2 / (3 * m) * confidence
                if abs(np.mean(window[:cut]) - np.mean(window[cut:])) > bound:
                    alarms.append(end)
                    start = end + 1
                    break
    return alarms
