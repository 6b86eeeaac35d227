"""Small streams and helpers that the tests share."""

import contextlib
import os
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public streams are absent")
# `with traced_apart(name)` neither uses nor leaves programs that were traced under another name.
traced_apart = jax.make_user_context(None)


def drifting(n_rows, n_features=4, n_classes=3, period=150, noise=0.05, seed=0):
    """Linear classes whose labels rotate every `period` rows, so that concepts recur."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, n_features))
    y = (x @ rng.normal(size=(n_features, n_classes))).argmax(axis=1)
    y = (y + np.arange(n_rows) // period) % n_classes
    return x, np.where(rng.random(n_rows) < noise, rng.integers(n_classes, size=n_rows), y)


def steady(n_rows, **options):
    return drifting(n_rows, period=n_rows, **options)


@contextlib.contextmanager
def on_jax_path():
    """Turn the kernel off. Programs that were traced on the other path must not be used here."""
    with mock.patch.dict(os.environ, JBELS_KERNEL="0"), traced_apart("kernel off"):
        yield


@contextlib.contextmanager
def counting_compiles():
    """Yield a list that gains an entry for each program compiled."""
    compiles = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            compiles.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiles
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
