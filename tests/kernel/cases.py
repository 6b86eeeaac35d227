"""Small states and awkward rows for the kernel's tests, and both ways of running them."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
import pytest
from hypothesis import strategies as st

import jbels
from jbels import native
from jbels.core.arrays import floats, writable_copy
from jbels.core.chunk import Shape
from jbels.core.screening import screen
from jbels.learners.kalman import definition, kernel, spec, state
from jbels.learners.kalman.trees.schedule import TreeHead

needs_kernel = pytest.mark.skipif(native.library() is None, reason="the kernel is missing or off")


class Case(NamedTuple):
    n_features: int
    n_outputs: int
    regression: bool = False
    trees: bool = True
    hashed: bool = False
    n_enhancement: int = 7
    max_linear: int = 64
    window: int = 45
    depth: int = 5
    capacity: int = 512


cases = st.builds(
    Case,
    n_features=st.integers(1, 45),
    n_outputs=st.integers(1, 11),
    regression=st.booleans(),
    trees=st.sampled_from([True, True, False]),
    hashed=st.booleans(),
    n_enhancement=st.integers(0, 20),
    max_linear=st.integers(1, 50),
    window=st.integers(1, 70),
    depth=st.integers(1, 8),
    capacity=st.sampled_from([256, 512]),
)


def fresh(case, seed=0, heads=None):
    """Return a state of NumPy's arrays. Its forests are small, and grow a tree in most periods."""
    sizes = {name: getattr(case, name) for name in ("n_enhancement", "max_linear", "window")}
    config = jbels.KalmanBELS(trees=case.trees, **sizes)
    tables = spec.default_spec(config)
    if case.trees:
        budget = case.capacity / 40
        first = TreeHead(9, case.depth, budget, 0.3, 3, rate_decay=0.2 * case.hashed)
        heads = heads or (first, TreeHead(3, 2, 8, 0.3, 3, forgets=True))
        trees = dataclasses.replace(spec.TREES, heads=heads, max_rows=case.capacity)
        tables = dataclasses.replace(tables, families=(("trees", trees), *tables.families[1:]))
    tables = spec.specialise(tables, (0,) if case.hashed else (), None)
    key, shape = np.array([0, seed], np.uint32), Shape(*case[:3])
    return jax.tree.map(writable_copy, state.init(jax.tree.map(floats, config), key, shape, tables))


class Rows(NamedTuple):
    """The arguments of the kernel's `step_rows`. A masked row has no weight."""

    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def __getitem__(self, index):
        return Rows(self.x[index].copy(), self.y[index].copy(), self.weight[index].copy())


class Faults(NamedTuple):
    """The shares of rows with a gap, without a label, with a mask, and with a wild value."""

    gaps: float = 0
    unlabelled: float = 0
    masked: float = 0
    wild: float = 0
    weighted: bool = False


_shares = st.sampled_from([0, 0.1, 0.3])
faults = st.builds(Faults, _shares, _shares, _shares, st.sampled_from([0, 0.02]), st.booleans())
seeds = st.integers(0, 2**32 - 1)


def stream(case, n_rows, seed, faults=Faults()):  # noqa: B008
    """Normal, skewed and constant columns and flags, whose last class comes late."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, case.n_features))
    scores = np.tanh(x[:, :3]) @ rng.normal(size=(min(case.n_features, 3), case.n_outputs))
    scores += 0.3 * rng.normal(size=scores.shape)
    x[:, 1::4], x[:, 2::4], x[:, 7::8] = np.exp(1.5 * x[:, 1::4]), x[:, 2::4] > 0.5, 3
    if case.hashed:
        x[:, 0] = 1 + np.digitize(x[:, 0], np.linspace(-2, 2, 90)) * 7919
    if case.regression:
        y = 3 * scores + 8 * (np.arange(case.n_outputs) % 2 == 0)
        # A fourth target is rare and heavy-tailed.
        y[:, 3:] = np.exp(y[:, 3:] / 2) * (np.arange(n_rows)[:, None] % 37 == 24)
    else:
        scores[:100, 2:][:, -1:] = -np.inf
        y = scores.argmax(axis=1)[:, None].astype(float)

    def some(share):
        return np.flatnonzero(rng.random(n_rows) < share)

    x[some(faults.gaps), rng.integers(case.n_features)] = np.nan
    x[some(faults.wild), -1] = 1e5
    y[some(faults.wild)] = 1e6
    y[some(faults.unlabelled)] = np.nan
    weight = rng.lognormal(size=n_rows) if faults.weighted else np.ones(n_rows)
    weight[some(faults.masked)] = 0
    return Rows(*(np.ascontiguousarray(a, np.float32) for a in (x, y, weight)))


def on_kernel(start, rows, issued=None, issued_at=None, library=None):
    """Return the state after the rows, and their outputs."""
    learned = jax.tree.map(writable_copy, start)
    bound = (library or native.library()).BoundState(
        kernel.settings(learned), kernel.leaves(learned)
    )
    shapes = kernel.output_shapes(learned).items()
    outputs = {name: np.zeros((len(rows.x), *shape), dtype) for name, (shape, dtype) in shapes}
    if issued is not None:
        outputs["issued"][:] = issued
    bound.step_rows(*rows, issued_at, **outputs)
    bound.close()
    return learned, outputs


def on_jax(start, rows, issued=None, issued_at=None):
    learned, output = jax.device_get(_defined(start, *rows, issued, issued_at))
    return learned, {name: a for name, a in vars(output).items() if a is not None}


@jax.jit
def _defined(start, x, y, weight, issued, issued_at):
    y = y if start.data_shape.regression else y[:, 0]
    chunk = jbels.Chunk(x=x, y=y, weight=weight, issued=issued)
    return definition.step_rows(start, screen(chunk, start.data_shape)[0], issued_at)


def by_name(tree):
    name = functools.partial(jax.tree_util.keystr, simple=True, separator="/")
    return {name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
