"""A table with text, numbers as text, dates and gaps, which every adapter must read alike."""

import datetime

import numpy as np
import pandas as pd

import jbels

N_ROWS = 200


def mixed_table():
    rng = np.random.default_rng(0)
    amount, shop = rng.normal(size=N_ROWS).round(2), rng.choice(["north", "south", "east"], N_ROWS)
    times = [
        datetime.datetime(2024, 1, 1, 3) + datetime.timedelta(hours=5 * i) for i in range(N_ROWS)
    ]
    frame = pd.DataFrame({"at": times, "day": [f"{time:%Y-%m-%d}" for time in times], "shop": shop})
    frame = frame.assign(size=rng.normal(size=N_ROWS), total=[f"{1000 * a:,.0f}" for a in amount])
    frame = frame.astype({"shop": object, "total": object})
    frame.loc[11::9, "size"], frame.loc[13::11, "shop"], frame.loc[12::7, "total"] = (
        np.nan,
        None,
        "",
    )
    return frame, np.where(amount + (shop == "north") > 0.3, "up", "down")


def expected_probabilities(frame, ys):
    return jbels.evaluate(jbels.KalmanBELS(), frame, ys, probabilities=True).proba[:, 1]
