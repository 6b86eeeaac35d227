"""Events with late labels, as a joined table and as two feeds."""

import itertools

import jax
import numpy as np
import pandas as pd

import jbels

SMALL = jbels.KalmanBELS(n_enhancement=8, window=64)


def joined_table(n_rows, seed=0):
    """A new shop and missing amounts come late, and some labels never come."""
    rng = np.random.default_rng(seed)
    shop, amount = rng.choice(["north", "south", "east"], n_rows), rng.normal(size=n_rows).round(3)
    shop[:3] = "north", "south", "east"
    label = np.where(amount + (shop == "north") > 0.4, "fraud", "ok").astype(object)
    late = np.arange(n_rows) > 1050
    shop = np.where(late & (rng.random(n_rows) < 0.2), "west", shop)
    amount[late & (rng.random(n_rows) < 0.1)] = np.nan
    label[rng.random(n_rows) < 0.05] = None
    ts = 10.0 * np.arange(n_rows)
    table = {"id": [f"T{i}" for i in range(n_rows)], "ts": ts, "shop": shop, "amount": amount}
    return pd.DataFrame(table | {"label_ts": ts + rng.integers(1, 400, n_rows), "label": label})


def feeds(table, id="id", time="ts", label_time="label_ts", target="label"):
    """Return the route and the item of each event and label, in order of time."""
    features = table.drop(columns=[id, label_time, target]).to_dict("records")
    steps = [
        (row[time], 1, "predict", {"id": own, "features": row})
        for own, row in zip(table[id], features, strict=True)
    ]
    known = table.dropna(subset=target)
    steps += [
        (at, 0, "label", {"id": own, "label": label})
        for own, at, label in zip(known[id], known[label_time], known[target].tolist(), strict=True)
    ]
    return [step[2:] for step in sorted(steps, key=lambda step: step[:2])]


def runs(steps, most=1000):
    """Yield each route with a list of the items that follow each other on it."""
    for route, run in itertools.groupby(steps, lambda step: step[0]):
        items = [item for _, item in run]
        for start in range(0, len(items), most):
            yield route, items[start : start + most]


def play(live, steps, most=1000):
    """Give steps to an `Online`, and return its answers."""
    answers = []
    for route, items in runs(steps, most):
        columns = {name: [item[name] for item in items] for name in items[0]}
        answers += getattr(live, route)(**columns) or []
    return answers


def same_states(a, b):
    pairs = zip(jax.tree.leaves(a.state), jax.tree.leaves(b.state), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)
