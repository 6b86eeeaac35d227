import jax
import numpy as np
import pytest

from jbels import data

KEY = jax.random.key(0)
GENERATORS = [data.sea, data.stagger, data.led, data.waveform, data.hyperplane, data.random_rbf]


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
