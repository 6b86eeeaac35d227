"""One client sends good items, and another a flood of bad ones."""

import collections
import random
import time

import pytest

from tests.serve.local import serving

pytestmark = pytest.mark.slow
START, N_BAD = 1_700_000_000, 100_000
# One bad item in so many is an event that a member answers.
ANSWERED_EVERY = 25


def good(rng, second):
    amount, shop = rng.random(), rng.choice("abc")
    features = {"ts": START + second, "shop": shop, "amount": amount, "size": rng.gauss(0, 1)}
    return {"features": features, "label": "fraud" if amount > 0.5 + 0.2 * (shop == "a") else "ok"}


def bad(rng, number, second):
    """Return a route and an item with one of the faults."""
    item = good(rng, second)
    features = item["features"]
    fields = {f"field-{number}-{i}": 1 for i in range(5)}
    if number % ANSWERED_EVERY == 0:
        wild = {"amount": rng.choice([-1e15, 1e9, 1e38])}
        return "/predict", {"features": features | (fields if number % 2 else wild)}
    faults = [
        ("/learn", item | {"label": f"order-{number}"}),
        ("/learn", item | {"label": rng.random()}),
        ("/label", {"id": f"nobody-{number}", "label": "ok"}),
        ("/predict", {"features": fields}),
        ("/predict", {"features": features | {"shop": f"session-{number}"}})
        if number % 16 < 8
        else ("/learn", item | {"features": features | {"shop": f"order-{number // 64}"}}),
        ("/predict", {"features": features | {"ts": 1000 * features["ts"]}}),
        ("/predict", {"features": features | {"size": f"text-{number}"}}),
        ("/learn", item | {"features": features | {"amount": 1e305}}),
    ]
    return faults[number % len(faults)]


def outcome(path, is_flooded):
    """Return the accuracy on later events, the checkpoint's size, and the CPU time of an event.

    A fleet's members get room for more rows with each event that they answer, good or bad. So
    without the flood they get as many good events as the flood would have given them bad ones.
    """
    rng, clock = random.Random(0), iter(range(10**6))

    def play(n_events):
        started, n_right = time.process_time(), 0
        for _ in range(n_events // 100):
            items = [good(rng, next(clock)) for _ in range(100)]
            answers = server.post("/predict", [{"features": i["features"]} for i in items]).json()
            pairs = [*zip(answers, items, strict=True)]
            server.post("/label", [{"id": a["id"], "label": i["label"]} for a, i in pairs])
            n_right += sum(a["prediction"] == i["label"] for a, i in pairs)
        return n_right / n_events, (time.process_time() - started) / n_events

    # Every row that has waited has gone by the end, and so has its id.
    with serving(path, time="ts", group="shop", expire="10m", max_waiting=1000) as server:
        play(1100)
        before, faulty = play(1000)[1], random.Random(1)
        for first in range(0, N_BAD, 10_000):
            play(100)
            lists, second = collections.defaultdict(list), next(clock)
            for number in range(first, first + 10_000):
                if is_flooded:
                    route, item = bad(faulty, number, second)
                    lists[route].append(item)
                elif number % ANSWERED_EVERY == 0:
                    lists["/predict"].append({"features": good(faulty, second)["features"]})
            for route, items in lists.items():
                for start in range(0, len(items), 1000):
                    assert server.post(route, items[start : start + 1000]).status_code == 200
        early, (late, after) = play(1000)[0], play(1000)
        report = server.get("/report").json()
    return (early + late) / 2, (path / "checkpoint.npz").stat().st_size, before, after, report


def test_a_flood_of_bad_items_leaves_the_model_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr("jbels.live.rules.MIN_REMEMBERED", 1000)
    clean_accuracy, clean_size, *_, clean = outcome(tmp_path / "clean", False)
    accuracy, size, before, after, report = outcome(tmp_path / "flooded", True)
    print(f"accuracy {clean_accuracy:.2%} -> {accuracy:.2%}, {clean_size:,} -> {size:,} bytes")
    print(f"CPU time of an event: {1e6 * before:.0f} us before, {1e6 * after:.0f} us after")
    assert accuracy > clean_accuracy - 0.005 > 0.95
    assert size < 1.05 * clean_size
    assert report["labels"] == clean["labels"]
    assert report["labelled_rows"] == clean["labelled_rows"]
    assert report["unknown_keys"] == 12_000
