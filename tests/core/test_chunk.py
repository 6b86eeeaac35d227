import numpy as np
import pytest

import jbels


def test_chunked_keeps_every_row_in_order():
    xs, ys, weight = np.arange(14.0).reshape(7, 2), np.arange(7), np.arange(7.0)
    chunks = jbels.chunked(xs, ys, size=3, weight=weight)
    mask = np.asarray(chunks.mask)
    assert chunks.x.shape == (3, 3, 2)
    for cut, whole in (chunks.x, xs), (chunks.y, ys), (chunks.weight, weight):
        np.testing.assert_array_equal(np.asarray(cut)[mask], whole)


@pytest.mark.parametrize(
    ("xs", "ys", "size", "message"),
    [
        (np.zeros(4), np.zeros(4), 2, "xs must have shape"),
        (np.zeros((4, 1)), np.zeros(3), 2, "xs has 4 rows"),
        (np.zeros((4, 1)), np.zeros(4), 0, "size must be"),
    ],
)
def test_chunked_names_what_is_wrong(xs, ys, size, message):
    with pytest.raises(ValueError, match=message):
        jbels.chunked(xs, ys, size=size)
