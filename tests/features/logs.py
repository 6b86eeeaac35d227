"""A small log with ids, text and late labels."""

import numpy as np
import pandas as pd

WORDS = np.array([f"word{i}" for i in range(300)])


def payments(n_rows, seed=0):
    """Fraud comes from a few terminals, from amounts far above a customer's usual, or with a word.

    Labels come up to 300 rows late, and some never.
    """
    rng = np.random.default_rng(seed)
    customer, terminal = rng.integers(120, size=(2, n_rows))
    inflated, marked = rng.random((2, n_rows)) < 0.04
    notes = [" ".join(words) for words in rng.choice(WORDS, (n_rows, 4))]
    label = np.where((terminal < 6) | inflated | marked, "fraud", "ok").astype(object)
    label[rng.random(n_rows) < 0.03] = None
    usual = np.exp(rng.normal(3, 2, 120))[customer] * rng.uniform(0.8, 1.2, n_rows)
    ts = 10.0 * np.arange(n_rows)
    return pd.DataFrame(
        {
            "id": [f"T{i}" for i in range(n_rows)],
            "ts": ts,
            "customer": [f"customer-{i}" for i in customer],
            "terminal": [f"terminal-{i}" for i in terminal],
            "note": np.char.add(notes, np.where(marked, " Giftcard!", "")),
            "amount": (usual * np.where(inflated, 6, 1)).round(2),
            "label_ts": ts + 10 * rng.integers(300, size=n_rows) + 5,
            "label": label,
        }
    )
