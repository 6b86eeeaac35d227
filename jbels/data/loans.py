"""Agrawal's generator of people who apply for a loan."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jbels.core.checks import check_number
from jbels.data.drawing import Stream, in_turn, noisy, uniform

# The least and the greatest salary, commission, age, education, car, zip code, value of the house,
# years of owning it, and loan. The house's are before they are multiplied by the zip code's factor.
LOW = (20e3, 10e3, 20, 0, 1, 0, 50e3, 1, 0)
HIGH = (150e3, 75e3, 80, 4, 20, 8, 150e3, 30, 500e3)
WHOLE, CATEGORIES = (2, 3, 4, 5, 7), (3, 4, 5)


def agrawal(
    key: Array,
    n_rows: int = 100_000,
    concepts: tuple[int, ...] = (0, 1, 2, 3, 4),
    *,
    width: float = 0,
    noise: float = 0.0,
    perturbation: float = 0.05,
) -> Stream:
    """The loans of Agrawal, Imielinski and Swami. Concepts 0 to 9 are their functions 1 to 10.

    The columns are salary, commission, age, education, car, zip code, the value of the house, the
    years of owning it, and the loan. Education, car and zip code are codes. Class 1 is the paper's
    Group A. Once the class is set, each other column moves at random by up to half of
    `perturbation` times its range, and stays within that range.

    >>> agrawal(jax.random.key(0), 100)[0].shape
    (100, 9)
    """
    check_number("perturbation", perturbation, 0, 1)
    x_key, move_key, noise_key = jax.random.split(key, 3)
    concept = in_turn(key, n_rows, concepts, width, known=10)
    low, high = (jnp.array([bounds], jnp.float32) for bounds in (LOW, HIGH))
    is_whole, is_category = (
        jnp.array([[i in columns for i in range(9)]]) for columns in (WHOLE, CATEGORIES)
    )

    draws = uniform(x_key, n_rows, 9)
    x = low + jnp.where(is_whole, jnp.floor(draws * (high - low + 1)), draws * (high - low))
    # Whoever earns 75,000 has no commission, and each zip code has its own prices.
    factor = jnp.ones_like(x).at[:, 1].set(jnp.float32(x[:, 0] < 75e3)).at[:, 6].set(9 - x[:, 5])
    y = _in_group_a(factor * x)[concept, jnp.arange(n_rows)]

    move = (uniform(move_key, n_rows, 9) - 0.5) * jnp.float32(perturbation) * (high - low)
    x = jnp.clip(x + jnp.where(is_category, 0, move), low, high)
    return factor * jnp.where(is_whole, jnp.round(x), x), noisy(noise_key, y, noise, 2)


def _in_group_a(people: Float[Array, "rows 9"]) -> Bool[Array, "10 rows"]:
    salary, commission, age, education, _, _, house, years, loan = people.T
    age_group = (age >= 40).astype(jnp.int32) + (age >= 60).astype(jnp.int32)

    def by_age(*three: float) -> Array:
        return jnp.array(three, jnp.float32)[age_group]

    def within(value: Array, least: Array, span: Array | float) -> Array:
        return (least <= value) & (value <= least + span)

    usual_pay = by_age(50e3, 75e3, 25e3)
    well_paid = within(salary, usual_pay, 50e3)
    educated = within(education, by_age(0, 1, 2), by_age(1, 2, 2))
    pay_by_education = jnp.where(educated, by_age(25e3, 50e3, 50e3), usual_pay)
    loan_by_pay = jnp.where(well_paid, by_age(100e3, 200e3, 300e3), by_age(200e3, 300e3, 100e3))
    income, equity = 0.67 * (salary + commission), 0.1 * house * jnp.maximum(years - 20, 0)
    rules = [
        age_group != 1,
        well_paid,
        educated,
        within(salary, pay_by_education, 50e3),
        within(loan, loan_by_pay, 200e3),
        within(salary + commission, usual_pay, 50e3),
        income - 0.2 * loan > 20e3,
        income - 5e3 * education > 20e3,
        income - 5e3 * education - 0.2 * loan > 10e3,
        income - 5e3 * education + 0.2 * equity > 10e3,
    ]
    return jnp.stack(rules)
