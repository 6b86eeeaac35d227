"""One table in many spellings gives the same answers, or a refusal that names the column."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jbels
from jbels.data import Limits
from jbels.data.encoding.categories import Coded, Labels
from jbels.data.encoding.events import EventReader
from jbels.data.encoding.rows import BadValue
from tests.tables import encoded

HOME = "Europe/Madrid"
TRUTHS = [(False, True), (0, 1), ("f", "t"), ("no", "yes"), ("FALSE", "TRUE"), ("N", "Y")]
TIMES = [
    lambda times: times,
    lambda times: times.dt.as_unit("ms"),
    lambda times: times.map(pd.Timestamp.isoformat),
    lambda times: times.dt.strftime("%d/%b/%Y:%H:%M:%S %z"),
    lambda times: times.dt.strftime("%a, %d %b %Y %H:%M:%S %z"),
]


def plain_table(rng, n_rows=240):
    at = pd.Series(pd.date_range("2024-03-10", periods=n_rows, freq="5h", tz=HOME))
    table = pd.DataFrame({"at": at, "amount": rng.normal(size=n_rows).round(2)})
    table["member"], table["zip"] = (
        rng.integers(0, 2, n_rows),
        rng.choice([501, 2134, 90210], n_rows),
    )
    score = table.amount + table.member + (table.zip == 501) + (at.dt.hour > 12)
    return table.assign(y=(score > 1.3) * 1)


def spelled(table, rng, folder, zones):
    """Return the table as a source, with a random spelling for each column."""

    def one_of(options):
        return options[rng.integers(len(options))]

    zone = one_of(zones)
    at = table["at"].dt.tz_convert(zone) if zone else table["at"].dt.tz_localize(None)
    table = table.assign(
        at=one_of(TIMES)(at),
        amount=table.amount.map(one_of([float, str, "{:.3e}".format])),
        member=table.member.map(dict(enumerate(one_of(TRUTHS)))),
        zip=table.zip.map(one_of([int, float, str, "{:05d}".format])),
        y=table.y.map(dict(enumerate(one_of(TRUTHS)))),
    )
    path = folder / f"{rng.integers(10**9)}"
    match one_of(["csv", "json", "parquet", "pandas", "polars", "dicts"]):
        case "csv":
            table.to_csv(path, index=False)
        case "json":
            table.astype({"at": str}).to_json(path, orient="records", lines=True)
        case "parquet":
            table.to_parquet(path)
        case form:
            return {"polars": pl.from_pandas(table), "dicts": table.to_dict("records")}.get(
                form, table
            )
    return path


@pytest.mark.parametrize("seed", range(6))
def test_taught_in_one_spelling_and_asked_in_another(tmp_path, seed):
    rng = np.random.default_rng(seed)
    table, zones = plain_table(rng), [HOME, "UTC", "Asia/Kolkata", "America/Denver"]
    taught = spelled(table, rng, tmp_path, zones)
    model = jbels.evaluate(jbels.KalmanBELS(), taught, categorical="zip").model
    expected = model.predict_proba(taught)
    assert np.mean(expected.argmax(axis=1) == table.y) > 0.8
    for _ in range(4):
        asked = spelled(table, rng, tmp_path, zones)
        np.testing.assert_array_equal(model.predict_proba(asked), expected)
    further = jbels.evaluate(model, spelled(table, rng, tmp_path, zones))
    assert further.model.labels.tolist() == model.labels.tolist()
    assert further.accuracy > 0.8


@pytest.mark.parametrize("seed", range(2))
def test_times_without_a_zone_are_the_models_own_or_refuse_a_zone(tmp_path, seed):
    rng = np.random.default_rng(seed)
    zoned, naive = (
        spelled(plain_table(np.random.default_rng(0)), rng, tmp_path, [z]) for z in (HOME, None)
    )
    model = jbels.evaluate(jbels.KalmanBELS(), zoned, categorical="zip").model
    np.testing.assert_array_equal(model.predict_proba(naive), model.predict_proba(zoned))
    with pytest.raises(ValueError, match="column 'at'"):
        jbels.evaluate(jbels.KalmanBELS(), naive, categorical="zip").model.predict(zoned)


def test_a_frames_zone_is_kept_for_a_season_that_the_model_never_saw():
    table = plain_table(np.random.default_rng(0), 60)
    model = jbels.evaluate(jbels.KalmanBELS(), table).model
    summer = table.assign(at=table["at"] + pd.Timedelta(days=120))
    in_utc = summer.assign(at=summer["at"].dt.tz_convert("UTC"))
    np.testing.assert_array_equal(model.predict_proba(in_utc), model.predict_proba(summer))


@pytest.mark.parametrize(
    ("known", "given", "key"),
    [
        ([0, 1], False, "0"),
        (["no", "yes"], 1, "yes"),
        (["t", "unsure", "f"], True, "t"),
        (["007", "010"], 7.0, "007"),
        ([7, 10], "007", "7"),
        (["1.50", "2.00"], 1.5, "1.50"),
        (["1.1", "1.9"], "1.10", "1.10"),
        (["007", "07"], 7, "7"),
        (["yes", "1", "no"], True, "true"),
        (["f", "m"], False, "false"),
        (["N", "Y"], "t", "Y"),
        (["t"], "y", "y"),
        (["b", "n", "y"], "t", "t"),
        ([1, 2, 3], "y", "y"),
    ],
)
def test_a_value_is_respelled_where_only_one_known_value_fits(known, given, key):
    labels = Labels()
    for value in known:
        labels.add(value)
    assert labels.key_for(given) == key


@pytest.mark.parametrize("forms", [("{:05d}", "{}"), ("{}", "{:05d}")])
def test_codes_that_share_buckets_keep_their_features(forms):
    cells = [form.format(7 * i) for form in forms for i in range(1000)]
    x = encoded({"zip": cells, "y": [0] * 2000}, categorical=["zip"], extended=True).x
    np.testing.assert_array_equal(x[:1000], x[1000:])


ROWS = [{"price": i / 3, "sensor 1": i % 5, "shop": "ab"[i % 2], "y": i % 2} for i in range(60)]


@pytest.mark.parametrize(
    "asked",
    [
        [{"pirce": 1.0, "sensor 1": 2, "shop": "a"}],
        [ROWS[0], {"prices": 1.0, "sensor 1": 2, "shop": "a"}],
        [{"sensor 1": 2, "shop": "a"}] * 30,
    ],
)
def test_dicts_that_lack_a_usual_column_are_refused(asked):
    model = jbels.evaluate(jbels.KalmanBELS(), ROWS).model
    with pytest.raises(ValueError, match=r"column '?price"):
        model.predict(asked)
    assert len(model.predict([{"shop": "a", "note": "x"}])) == 1


def test_an_event_with_a_misspelled_key_is_refused_with_both_names():
    reader = EventReader(encoded(ROWS).encoder, Limits(), lambda *_: None)
    with pytest.raises(BadValue, match=r"column 'price'.*'prize'"):
        reader.event({"prize": 1.0, "shop": "a"}, new_columns=False)
    unknown = reader.event({"price": 1.0, "prize": 1.0, "sensor 2": 1}, new_columns=False).unknown
    assert unknown == ["prize", "sensor 2"]


@pytest.mark.parametrize("space", ["\u00a0", "\u2009"])
def test_any_space_in_a_category_or_a_label_is_a_plain_one(space, tmp_path):
    towns = ["Le Mans", "La Paz", "Puerto de la Cruz de Tenerife y sus alrededores"] * 40
    plain = pd.DataFrame({"town": towns, "y": ["on time", "too late", "too late"] * 40})
    odd = plain.replace(" ", space, regex=True)
    expected = jbels.evaluate(jbels.KalmanBELS(), plain)
    mixed = jbels.evaluate(jbels.KalmanBELS(), pd.concat([plain[:60], odd[60:]]))
    assert mixed.labels.tolist() == ["on time", "too late"]
    np.testing.assert_array_equal(mixed.proba, expected.proba)
    for taught, asked in (plain, odd), (odd, plain):
        jbels.save(tmp_path / "m.npz", jbels.evaluate(jbels.KalmanBELS(), taught).model)
        model = jbels.load_model(tmp_path / "m.npz")
        np.testing.assert_array_equal(model.predict_proba(asked), model.predict_proba(taught))
        live, row = jbels.Online(model), {"town": asked.town[0]}
        assert live.predict(row).prediction == taught.y[0]
        live.learn(row, asked.y[0])
        assert live.report().accuracy == 1


def test_categories_beyond_those_with_a_feature_share_a_bucket_whatever_their_spaces():
    known = [f"shop {i}" for i in range(5)]
    found = Coded.of(np.array(["shop\u00a09", "shop 9", "shop\u20023"], object))
    found = found.respelled(known, room=5)
    assert [found.keys[code] for code in found.codes] == ["shop 9", "shop 9", "shop 3"]


def shops(keys, labels=(0, 1)):
    xs = np.random.default_rng(3).normal(size=240)
    ys = np.array(labels, object)[((xs > 0) ^ (np.arange(240) % 2 == 0)).astype(int)]
    return pd.DataFrame({"x": xs, "shop": [*keys] * 120, "y": ys})


@pytest.mark.parametrize(
    ("keys", "others"),
    [((0, 1), ("no", True)), (("007", "012"), (7, "12.0")), (("a b", "c"), ("a\u00a0b", "c"))],
)
def test_a_fleet_key_in_another_spelling_is_the_same_member(keys, others):
    expected = jbels.evaluate(jbels.KalmanBELS(), shops(keys), group="shop")
    mixed = pd.concat([shops(keys)[:100].astype({"shop": object}), shops(others)[100:]])
    found = jbels.evaluate(jbels.KalmanBELS(), mixed, group="shop")
    np.testing.assert_array_equal(found.proba, expected.proba)
    model, asked = expected.model, shops(others)[:8]
    np.testing.assert_array_equal(model.predict_proba(asked), model.predict_proba(shops(keys)[:8]))
    assert model.member(others[0]).predict(asked[["x"]][::2]).tolist() == asked.y[::2].tolist()
    answers = jbels.Online(model).predict(asked[["x", "shop"]].to_dict("records"))
    assert [answer.prediction for answer in answers] == asked.y.tolist()


@pytest.mark.parametrize(("labels", "positive"), [((1, 0), "no"), (("t", "f"), False)])
def test_the_positive_class_may_be_spelled_otherwise(labels, positive):
    table = shops("ab", labels)
    expected, found = (
        jbels.evaluate(jbels.KalmanBELS(), table, positive=each, threshold=0.5)
        for each in (labels[1], positive)
    )
    assert (found.positive, found.notices) == (labels[1], expected.notices)
    assert found.average_precision == expected.average_precision
    np.testing.assert_array_equal(
        found.model.decide(table), found.model.predict(table) == labels[1]
    )
