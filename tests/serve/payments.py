"""A small stream with an id column, whose labels come two lists late."""

import functools
import random

import numpy as np

import jbels
from jbels.engine.model import runner_of
from tests.live.feeds import same_states

SMALL = jbels.KalmanBELS(n_enhancement=8, window=64, trees=False)
LIST_ROWS, N_TRAINED = 20, 1200


def features(i):
    rng = random.Random(i)
    return {"card": f"card-{rng.randrange(150)}", "amount": round(rng.random(), 3)}


def truth(i):
    """Every seventh card is stolen, which only its earlier labels tell."""
    row = features(i)
    return "fraud" if int(row["card"][5:]) % 7 == 0 or row["amount"] > 0.9 else "ok"


def other(i):
    return {"ok": "fraud", "fraud": "ok"}[truth(i)]


@functools.cache
def trained(**roles):
    rows = [features(i) | {"label": truth(i)} for i in range(-N_TRAINED, 0)]
    model = jbels.evaluate(
        SMALL, {name: [row[name] for row in rows] for name in rows[0]}, **roles
    ).model
    assert roles or runner_of(model).history_slots.histories
    return model


def events(numbers):
    return [{"id": f"T{i}", "features": features(i)} for i in numbers]


def labels(numbers, label=truth, **fields):
    return [{"id": f"T{i}", "label": label(i), **fields} for i in numbers]


def steps(start, stop, wrong=(), unlabelled=()):
    """Return each route with its list."""
    found = []
    for first in range(start, stop, LIST_ROWS):
        found.append(("predict", events(range(first, first + LIST_ROWS))))
        late = [i for i in range(first - 2 * LIST_ROWS, first - LIST_ROWS) if i >= 0]
        late = [i for i in late if i not in unlabelled]
        found += [("label", labels(late, lambda i: other(i) if i in wrong else truth(i)))] * bool(
            late
        )
    return found


def post(server, steps):
    answers = [a for route, items in steps for a in server.post(f"/{route}", items).json()]
    assert [answer for answer in answers if "error" in answer] == []
    return answers


def online(steps, config=None, **options):
    live = jbels.Online(config or trained(), **options)
    for route, items in steps:
        getattr(live, route)(**{name: [item[name] for item in items] for name in items[0]})
    return live


def is_same(a, b):
    """Compare the learners, and the answers to rows of every card, which its history shapes."""
    rows = {"card": [f"card-{i}" for i in range(150)], "amount": [0.5] * 150}
    return same_states(a, b) and np.array_equal(a.predict_proba(rows), b.predict_proba(rows))
