import json

import jax
import numpy as np
import pytest
from river.datasets import synth
from sklearn.tree import DecisionTreeClassifier

from jbels import data

KEY = jax.random.key(0)
GENERATORS = [data.sea, data.stagger, data.led, data.waveform, data.hyperplane, data.random_rbf]
GENERATORS += [data.agrawal, data.sine, data.random_tree]


def test_sea_follows_its_thresholds():
    x, y = map(np.asarray, data.sea(KEY, 5000, noise=0))
    np.testing.assert_array_equal(y, x[:, 0] + x[:, 1] > np.repeat([8, 9, 7, 9, 8], 1000))


def test_a_gradual_drift_mixes_the_concepts_near_the_change():
    y = [np.asarray(data.stagger(KEY, 5000, (0, 2), width=width)[1]) for width in (0, 500)]
    changed = np.flatnonzero(y[0] != y[1])
    assert 1000 < changed.min() < 2400 < 2600 < changed.max() < 4000


@pytest.mark.parametrize("generate", GENERATORS)
def test_pure_in_the_key_with_the_noise_asked_for(generate):
    run = jax.jit(lambda key, noise: generate(key, 5000, (0, 1, 0), noise=noise))
    (x, clean), (same, noisy) = run(KEY, 0.0), run(KEY, 0.2)
    np.testing.assert_array_equal(x, same)
    assert np.mean(np.asarray(clean != noisy)) == pytest.approx(0.2, abs=0.02)
    assert not np.array_equal(x, run(jax.random.key(1), 0.0)[0])


def test_an_unknown_concept_is_refused():
    with pytest.raises(ValueError, match="from 0 to 3"):
        data.sea(KEY, 10, (0, 4))


def in_group_a(function, salary, commission, age, elevel, car, zipcode, hvalue, hyears, loan):
    """The ten functions, each written out as its paper has it, in thousands."""
    salary, commission, hvalue, loan = (a / 1000 for a in (salary, commission, hvalue, loan))
    young, old, total = age < 40, age >= 60, salary + commission
    if function == 1:
        return young or old
    if function in (2, 6):
        pay = salary if function == 2 else total
        return 50 <= pay <= 100 if young else 25 <= pay <= 75 if old else 75 <= pay <= 125
    if function == 3:
        return elevel in ((0, 1) if young else (2, 3, 4) if old else (1, 2, 3))
    if function == 4:
        if young:
            return 25 <= salary <= 75 if elevel in (0, 1) else 50 <= salary <= 100
        if old:
            return 50 <= salary <= 100 if elevel in (2, 3, 4) else 25 <= salary <= 75
        return 50 <= salary <= 100 if elevel in (1, 2, 3) else 75 <= salary <= 125
    if function == 5:
        if young:
            return 100 <= loan <= 300 if 50 <= salary <= 100 else 200 <= loan <= 400
        if old:
            return 300 <= loan <= 500 if 25 <= salary <= 75 else 100 <= loan <= 300
        return 200 <= loan <= 400 if 75 <= salary <= 125 else 300 <= loan <= 500
    equity = 0 if hyears < 20 else 0.1 * hvalue * (hyears - 20)
    spent = {
        7: 0.2 * loan + 20,
        8: 5 * elevel + 20,
        9: 5 * elevel + 0.2 * loan + 10,
        10: 5 * elevel - 0.2 * equity + 10,
    }
    return 0.67 * total - spent[function] > 0


def by_concept(generate, n_concepts, **options):
    """Return 5,000 rows of each concept."""
    x, y = jax.jit(lambda: generate(KEY, 5000 * n_concepts, range(n_concepts), **options))()
    return np.reshape(x, (n_concepts, 5000, -1)), np.reshape(y, (n_concepts, 5000))


def rivers_targets(stream):
    return np.array([y for _, y in stream.take(5000)])


def test_agrawal_follows_its_ten_functions_with_rivers_balance():
    xs, ys = by_concept(data.agrawal, 10, perturbation=0)
    for concept, (x, y) in enumerate(zip(xs, ys, strict=True)):
        np.testing.assert_array_equal(y, [in_group_a(concept + 1, *row) for row in x.tolist()])
        # River's last four call Group A class 0. Its fifth has the salary in place of the loan.
        rivers = rivers_targets(synth.Agrawal(concept, seed=0)).mean()
        expected = 0.4 if concept == 4 else rivers if concept < 6 else 1 - rivers
        assert y.mean() == pytest.approx(expected, abs=0.03)

    x = xs.reshape(-1, 9)
    np.testing.assert_allclose(x.min(axis=0), [20e3, 0, 20, 0, 1, 0, 50e3, 1, 0], 2e-3, 50)
    np.testing.assert_allclose(x.max(axis=0), [150e3, 75e3, 80, 4, 20, 8, 1350e3, 30, 500e3], 2e-3)
    np.testing.assert_array_equal(x[:, 1] == 0, x[:, 0] >= 75e3)

    moved, same = by_concept(data.agrawal, 10, perturbation=0.1)
    np.testing.assert_array_equal(same, ys)
    reach = np.abs(moved - xs).max(axis=(0, 1))
    np.testing.assert_allclose(reach, [6500, 3250, 3, 0, 0, 0, 45e3, 1, 25e3], 0.01)


def test_sine_follows_its_curves_with_rivers_balance():
    xs, ys = by_concept(data.sine, 4, n_irrelevant=2)
    for concept, (x, y) in enumerate(zip(xs, ys, strict=True)):
        curve = np.sin(x[:, 0]) if concept < 2 else 0.5 + 0.3 * np.sin(3 * np.pi * x[:, 0])
        np.testing.assert_array_equal(y, x[:, 1] >= curve if concept % 2 else x[:, 1] < curve)
        assert y.mean() == pytest.approx(rivers_targets(synth.Sine(concept, 0)).mean(), abs=0.03)
    assert xs.shape[2] == 4


def test_friedman_is_rivers_function_in_each_concept_with_normal_noise():
    (xs, ys), (_, noisy) = by_concept(data.friedman, 3, noise=0), by_concept(data.friedman, 3)
    rivers = synth.FriedmanDrift("gsg", position=(5000, 10_000), transition_window=0, seed=0)
    rows = list(rivers.take(15_000))
    theirs = np.reshape([[*x.values(), y] for x, y in rows], (3, 5000, 11))
    for concept, roles in enumerate([(0, 1, 2, 3, 4), (3, 4, 1, 0, 2), (1, 4, 3, 2, 0)]):

        def truth(x, roles=roles):
            a, b, c, d, e = x[:, roles].T
            return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e

        np.testing.assert_allclose(ys[concept], truth(xs[concept]), atol=1e-4)
        residuals = noisy[concept] - ys[concept], theirs[concept, :, 10] - truth(theirs[concept])
        np.testing.assert_allclose(np.std(residuals, axis=1), 1, atol=0.04)


def test_a_random_tree_is_a_tree_of_its_depth_that_recurs():
    x, y = map(np.asarray, data.random_tree(KEY, 9000, (0, 1, 0), n_categorical=0, depth=3))
    tree = DecisionTreeClassifier(random_state=0).fit(x[:3000], y[:3000])
    assert 2 < tree.get_n_leaves() <= 16
    assert tree.score(x[6000:], y[6000:]) > 0.99 > 0.8 > tree.score(x[3000:6000], y[3000:6000])


def test_random_trees_are_about_as_balanced_as_rivers():
    xs, ys = by_concept(data.random_tree, 30)
    np.testing.assert_array_equal(xs[0, :, 5:].reshape(5000, 5, 5).sum(axis=2), 1)
    rivers = [np.mean([y for _, y in synth.RandomTree(i, i).take(500)]) for i in range(30)]
    assert ys.mean() == pytest.approx(np.mean(rivers), abs=0.06)
    assert ys.mean(axis=1).std() == pytest.approx(np.std(rivers), abs=0.04)


def test_drifts_are_where_the_concept_changes():
    concepts = 0, 0, 1, 0, 0, 1, 1
    y, first = (np.asarray(data.sine(KEY, 1000, own)[1]) for own in (concepts, (0,)))
    changes = 1 + np.flatnonzero(np.diff(y != first))
    np.testing.assert_array_equal(data.drifts(data.sine, 1000, concepts), changes)
    assert data.drifts("hyperplane").tolist() == []
    with pytest.raises(ValueError, match="a generated stream must be one of"):
        data.drifts("electricity")


def test_the_command_takes_a_generators_options(command, tmp_path):
    path = tmp_path / "sine.csv"
    options = "--concepts", "0,1,0", "--width", 50, "--noise", 0.1, "--set", "n_irrelevant=2"
    status, out, _ = command("generate", "sine", path, "--rows", 900, "--seed", 3, *options)
    assert (status, json.loads(out)["drifts"], json.loads(out)["width"]) == (0, [300, 600], 50)
    expected = data.sine(jax.random.key(3), 900, (0, 1, 0), width=50, noise=0.1, n_irrelevant=2)
    written = np.loadtxt(path, np.float32, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(written, np.column_stack(expected).astype(np.float32))

    path = tmp_path / "friedman.arff"
    assert command("generate", "friedman", path, "--rows", 900)[0] == 0
    assert "@attribute target numeric" in path.read_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--set=depth=3", "an option of sine must be one of"),
        ("--set=n_irrelevant=-1", "n_irrelevant must be a whole number of at least 0"),
        ("--concepts=0,x", "concepts must be such as 0,1,0"),
        ("--concepts=0,4", "from 0 to 3"),
        ("--noise=2", "noise must be a number from 0 to 1"),
    ],
)
def test_the_command_names_a_bad_option(command, option, message):
    status, _, error = command("generate", "sine", "-", "--rows", 900, option)
    assert status == 2
    assert message in error
