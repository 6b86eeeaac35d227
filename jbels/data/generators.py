"""Generated streams, as pure functions of a key. Each returns features and class indices.

Only `friedman` has a quantity for its target.

They share three arguments. The `concepts` take equal turns, and one that is listed again recurs.
A change is abrupt if `width` is 0. Otherwise it is gradual: over about that many rows, more and
more come from the next concept, along a logistic curve. Each label is replaced by another with
probability `noise`. The rows are the same in float32 and float64.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jbels.core.checks import check_count, check_number
from jbels.data import trees
from jbels.data.drawing import Stream, in_turn, noisy, uniform

SEA_THRESHOLDS = (8.0, 9.0, 7.0, 9.5)
SEGMENTS = "1110111 0010010 1011101 1011011 0111010 1101011 1101111 1010010 1111111 1111011"
# For each concept, the columns that stand for `a` to `e`.
FRIEDMAN_ROLES = ((0, 1, 2, 3, 4), (3, 4, 1, 0, 2), (1, 4, 3, 2, 0))


def sea(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 2, 1, 0),
    *,
    width: float = 0,
    noise: float = 0.1,
    integers: bool = False,
) -> Stream:
    """Street and Kim's SEA; by default the BELS paper's SEA-Abrupt-01210.

    Three features are uniform on [0, 10], and the class says whether the first two add up to
    more than 8, 9, 7 or 9.5. With `integers`, as in the AOS-ELM paper, features are 0 to 9.

    >>> sea(jax.random.key(0), 100)[0].shape
    (100, 3)
    """
    x_key, noise_key = jax.random.split(key)
    concept = in_turn(key, n_rows, concepts, width, known=4)
    x = uniform(x_key, n_rows, 3) * 10
    x = jnp.floor(x) if integers else x
    threshold = jnp.array(SEA_THRESHOLDS, jnp.float32)[concept]
    return x, noisy(noise_key, x[:, 0] + x[:, 1] > threshold, noise, 2)


def stagger(
    key: Array,
    n_rows: int = 13_200,
    concepts: tuple[int, ...] = (0, 1, 2),
    *,
    width: float = 0,
    noise: float = 0.0,
) -> Stream:
    """Schlimmer and Granger's STAGGER: a size, a colour and a shape, each one-hot over three.

    The concepts are "small and red", "green or a circle", and "medium or large".

    >>> stagger(jax.random.key(0), 100)[0].shape
    (100, 9)
    """
    x_key, noise_key = jax.random.split(key)
    concept = in_turn(key, n_rows, concepts, width, known=3)
    values = jax.random.randint(x_key, (n_rows, 3), 0, 3, jnp.int32)
    size, colour, shape = values.T
    rules = jnp.stack([(size == 0) & (colour == 0), (colour == 1) | (shape == 0), size > 0])
    x = jax.nn.one_hot(values, 3, dtype=jnp.float32).reshape(n_rows, 9)
    return x, noisy(noise_key, rules[concept, jnp.arange(n_rows)], noise, 2)


def led(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0,),
    *,
    width: float = 0,
    noise: float = 0.0,
    faults: float = 0.0,
    n_irrelevant: int = 0,
) -> Stream:
    """Breiman's LED: the seven segments of a digit, each wrong with probability `faults`.

    Concept `c` moves every column `c` places to the right, and the last ones to the front.

    >>> led(jax.random.key(0), 100)[0].shape
    (100, 7)
    """
    check_number("faults", faults, 0, 1)
    check_count("n_irrelevant", n_irrelevant, least=0)
    y_key, x_key, noise_key = jax.random.split(key, 3)
    concept = in_turn(key, n_rows, concepts, width)
    y = jax.random.randint(y_key, (n_rows,), 0, 10, jnp.int32)
    lit = jnp.array([[bit == "1" for bit in digit] for digit in SEGMENTS.split()])[y]
    draws = uniform(x_key, n_rows, 7 + n_irrelevant)
    x = jnp.hstack([lit ^ (draws[:, :7] < faults), draws[:, 7:] < 0.5]).astype(jnp.float32)
    return _moved(x, concept), noisy(noise_key, y, noise, 10)


def waveform(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0,),
    *,
    width: float = 0,
    noise: float = 0.0,
    n_irrelevant: int = 0,
) -> Stream:
    """Breiman's Waveform: a random blend of two of three triangles, at 21 points, with noise.

    The class says which two. Concepts move the columns, as in `led`.

    >>> waveform(jax.random.key(0), 100)[0].shape
    (100, 21)
    """
    check_count("n_irrelevant", n_irrelevant, least=0)
    y_key, blend_key, x_key, noise_key = jax.random.split(key, 4)
    concept = in_turn(key, n_rows, concepts, width)
    y = jax.random.randint(y_key, (n_rows,), 0, 3, jnp.int32)
    peaks = jnp.array([[6, 14], [6, 10], [14, 10]], jnp.float32)[y]
    waves = jnp.maximum(
        6 - jnp.abs(jnp.arange(21, dtype=jnp.float32)[None, None] - peaks[..., None]), 0
    )
    share = uniform(blend_key, n_rows, 1)
    signal = jnp.pad(share * waves[:, 0] + (1 - share) * waves[:, 1], ((0, 0), (0, n_irrelevant)))
    x = signal + jax.random.normal(x_key, signal.shape, jnp.float32)
    return _moved(x, concept), noisy(noise_key, y, noise, 3)


def hyperplane(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0,),
    *,
    width: float = 0,
    noise: float = 0.05,
    n_features: int = 10,
    speed: float = 1e-4,
) -> Stream:
    """The rotating hyperplane of Hulten, Spencer and Domingos, through the unit cube's centre.

    Each concept has a random plane of its own, which turns by `speed` radians a row.

    >>> hyperplane(jax.random.key(0), 100)[0].shape
    (100, 10)
    """
    check_count("n_features", n_features)
    check_number("speed", speed, -math.inf)
    x_key, plane_key, noise_key = jax.random.split(key, 3)
    concept = in_turn(key, n_rows, concepts, width)
    x = uniform(x_key, n_rows, n_features)
    axes = jax.random.normal(plane_key, (max(concepts) + 1, 2, n_features), jnp.float32)[concept]
    angle = speed * jnp.arange(n_rows, dtype=jnp.float32)[:, None]
    normal = jnp.cos(angle) * axes[:, 0] + jnp.sin(angle) * axes[:, 1]
    return x, noisy(noise_key, jnp.sum(normal * (x - 0.5), axis=1) > 0, noise, 2)


def random_rbf(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0,),
    *,
    width: float = 0,
    noise: float = 0.0,
    n_features: int = 10,
    n_classes: int = 5,
    n_centres: int = 50,
    speed: float = 1e-4,
) -> Stream:
    """Normal clouds of random sizes in the unit cube, each with a class that the concept sets.

    Each centre travels `speed` a row, and bounces off the walls.

    >>> random_rbf(jax.random.key(0), 100)[0].shape
    (100, 10)
    """
    check_count("n_features", n_features)
    check_count("n_classes", n_classes)
    check_count("n_centres", n_centres)
    check_number("speed", speed, -math.inf)
    keys = jax.random.split(key, 6)
    concept = in_turn(key, n_rows, concepts, width)
    centre = jax.random.randint(keys[0], (n_rows,), 0, n_centres, jnp.int32)
    layout = uniform(keys[1], n_centres, n_features + 1)[centre]
    heading = jax.random.normal(keys[2], (n_centres, n_features), jnp.float32)
    heading = (heading / jnp.linalg.norm(heading, axis=1, keepdims=True))[centre]
    travelled = layout[:, 1:] + speed * jnp.arange(n_rows, dtype=jnp.float32)[:, None] * heading
    scatter = layout[:, :1] * jax.random.normal(keys[3], heading.shape, jnp.float32)
    x = jnp.abs((travelled + 1) % 2 - 1) + scatter * min(n_features**-0.5, n_features / 30)
    turns = jnp.tile(jnp.arange(n_centres, dtype=jnp.int32) % n_classes, (max(concepts) + 1, 1))
    classes = jax.random.permutation(keys[4], turns, axis=1, independent=True)
    return x, noisy(keys[5], classes[concept, centre], noise, n_classes)


def sine(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 2, 3),
    *,
    width: float = 0,
    noise: float = 0.0,
    n_irrelevant: int = 0,
) -> Stream:
    """SINE1 and SINE2 of Gama and others: two features, uniform on [0, 1], and a curve.

    Class 1 lies below `sin(x)` in concept 0, and below `0.5 + 0.3 sin(3 pi x)` in concept 2.
    Concepts 1 and 3 are their reverses. The paper's SINIRREL streams have `n_irrelevant=2`.

    >>> sine(jax.random.key(0), 100)[0].shape
    (100, 2)
    """
    check_count("n_irrelevant", n_irrelevant, least=0)
    x_key, noise_key = jax.random.split(key)
    concept = in_turn(key, n_rows, concepts, width, known=4)
    x = uniform(x_key, n_rows, 2 + n_irrelevant)
    curve = jnp.where(concept < 2, jnp.sin(x[:, 0]), 0.5 + 0.3 * jnp.sin(3 * math.pi * x[:, 0]))
    return x, noisy(noise_key, (x[:, 1] < curve) ^ (concept % 2 == 1), noise, 2)


def friedman(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 0),
    *,
    width: float = 0,
    noise: float = 1.0,
) -> tuple[Float[Array, "rows 10"], Float[Array, " rows"]]:
    """Friedman's regression: `10 sin(pi a b) + 20 (c - 0.5)^2 + 10 d + 5 e`, and normal noise.

    Ten features are uniform on [0, 1]. In concept 0, `a` to `e` are the first five. Concepts 1 and
    2 are the gradual drifts of Ikonomovska, Gama and Dzeroski, in which those change roles.
    Here `noise` is the deviation of the noise.

    >>> friedman(jax.random.key(0), 100)[1].dtype.name
    'float32'
    """
    check_number("noise", noise, 0)
    x_key, noise_key = jax.random.split(key)
    concept = in_turn(key, n_rows, concepts, width, known=len(FRIEDMAN_ROLES))
    x = uniform(x_key, n_rows, 10)
    a, b, c, d, e = jnp.take_along_axis(x, jnp.array(FRIEDMAN_ROLES, jnp.int32)[concept], axis=1).T
    y = 10 * jnp.sin(math.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    return x, y + jnp.float32(noise) * jax.random.normal(noise_key, y.shape, jnp.float32)


def random_tree(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 2),
    *,
    width: float = 0,
    noise: float = 0.0,
    n_features: int = 5,
    n_categorical: int = 5,
    n_classes: int = 2,
    depth: int = 5,
) -> Stream:
    """The random trees of Domingos and Hulten, a tree for each concept. A tree's splits and its
    leaves' classes are random. From level 3 on, 15% of the nodes are leaves, and at `depth` all.

    `n_features` numbers, uniform on [0, 1], come first. Each of `n_categorical` further features
    takes one of five values, and is one-hot.

    >>> random_tree(jax.random.key(0), 100)[0].shape
    (100, 30)
    """
    check_count("n_features", n_features)
    check_count("n_categorical", n_categorical, least=0)
    check_count("n_classes", n_classes, least=2)
    check_count("depth", depth)
    x_key, tree_key, noise_key = jax.random.split(key, 3)
    concept = in_turn(key, n_rows, concepts, width)
    draws = uniform(x_key, n_rows, n_features + n_categorical)
    y = trees.classify(tree_key, concept, draws, n_features, n_classes, depth)
    codes = (draws[:, n_features:] * trees.N_CATEGORIES).astype(jnp.int32)
    one_hot = jax.nn.one_hot(codes, trees.N_CATEGORIES, dtype=jnp.float32).reshape(n_rows, -1)
    return jnp.hstack([draws[:, :n_features], one_hot]), noisy(noise_key, y, noise, n_classes)


def _moved(x: Array, shifts: Array) -> Array:
    columns = jnp.arange(x.shape[1], dtype=jnp.int32)[None] - shifts[:, None]
    return jnp.take_along_axis(x, columns % x.shape[1], axis=1)
