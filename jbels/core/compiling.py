"""Compilation of programs that run for about as long as they take to compile."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# On a CPU these more than halve the compile time, and slow the program by up to a half.
QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}


def compile_quickly(function: Callable, arguments: tuple, static: tuple) -> Callable:
    """Compile `function(*arguments, *static)`; the result takes `arguments` alone."""
    static_argnums = range(len(arguments), len(arguments) + len(static))
    jitted = jax.jit(function, static_argnums=static_argnums, compiler_options=quick_options())
    return jitted.lower(*arguments, *static).compile()


@functools.cache
def quick_options() -> dict[str, Any] | None:
    """XLA's options come and go between releases, so try them on an empty program."""
    if jax.default_backend() != "cpu":
        return None
    try:
        jax.jit(lambda: 0, compiler_options=QUICK)()
    except jax.errors.JaxRuntimeError:
        return None
    return QUICK
