import chex
import jax
import jax.numpy as jnp
import pytest

from jbels.core import fusing

ROWS = jnp.linspace(0, 1, 64 * 40).reshape(64, 40)


def run(scan, rows, product=False):
    def step(carry, row):
        change = carry @ carry if product else jnp.sum(carry * row[None], axis=1, keepdims=True)
        return carry / 2 + change / 100, carry.max()

    return scan(step, rows[:40], rows)[1].sum()


@pytest.mark.parametrize(
    ("use", "fused"),
    [
        (lambda scan: run(scan, ROWS), True),
        (lambda scan: run(scan, ROWS, product=True), False),
        (lambda scan: jax.vmap(lambda rows: run(scan, rows))(jnp.stack([ROWS] * 200)), False),
        (lambda scan: jax.grad(run, 1)(scan, ROWS), False),
    ],
    ids=["tiny", "product", "vmap", "grad"],
)
def test_only_a_tiny_loop_is_one_kernel_and_results_are_those_of_scan(use, fused):
    program = jax.jit(lambda: use(fusing.fused_scan))
    fuses = fusing.TRIED and jax.default_backend() == "cpu"
    assert ("xla_cpu_small_call" in program.lower().as_text()) == (fused and fuses)
    chex.assert_trees_all_close(program(), use(jax.lax.scan), rtol=1e-4)
