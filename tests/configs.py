"""Cheap learners, for tests that are about something else.

Each config and each shape of data is another program to trace and compile, so share these.
"""

import dataclasses
from unittest import mock

import jbels
from jbels.learners.kalman import spec
from jbels.learners.kalman.trees.schedule import TreeHead

# The kernel runs it, and nothing is compiled.
KALMAN = jbels.KalmanBELS(n_enhancement=6, window=20, trees=False)
KALMAN_OPTIONS = "--set=n_enhancement=6", "--set=window=20", "--set=trees=false"


def in_chunks(size):
    """Return a learner that takes the JAX back ends, in a third of the time of any other."""
    return dataclasses.replace(KALMAN, chunk_size=size)


def small_forests():
    """Return a context in which new models get small forests, which JAX compiles and runs soon.

    They still grow trees in each period, and replace their oldest within 200 rows.
    """
    heads = TreeHead(4, 3, 24, 0.3, 3), TreeHead(3, 2, 8, 0.3, 3, forgets=True)
    return mock.patch.object(
        spec, "TREES", dataclasses.replace(spec.TREES, heads=heads, max_rows=256)
    )
