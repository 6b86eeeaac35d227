"""Scans of tiny steps, compiled for a CPU as one kernel.

There each operation of a step is a kernel, whose call costs more than its work. XLA compiles its
smallest loops whole instead, as calls with a certain mark. Here somewhat larger ones get that mark.
It is an error on a loop that has work for a library: a product, a scatter, or a large sum.
"""

from collections.abc import Callable

import jax
from jax.extend.core import Jaxpr, Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from jbels.core.loops import Carry, Item, Result

# The mark is not documented, so it is given only in the releases of JAX that have been tried.
TRIED = (0, 10) <= jax.__version_info__ < (0, 13)
MAX_ARRAY_SIZE = 2048
LIBRARY_WORK = ("dot", "conv_", "scatter", "sort", "top_k", "cum", "ffi", "while", "scan")


def fused_scan(
    step: Callable[[Carry, Item], tuple[Carry, Result]], carry: Carry, items: Item
) -> tuple[Carry, Result]:
    """`lax.scan`, as one kernel where that is possible."""
    if not TRIED or jax.default_backend() != "cpu":
        return jax.lax.scan(step, carry, items)
    scan = jax.jit(lambda carry, items: jax.lax.scan(step, carry, items))
    [loop] = (own for own in scan.trace(carry, items).jaxpr.eqns if own.primitive.name == "scan")
    carry, results = scan(carry, items)
    return carry, jax.tree.map(_MARK.bind, results) if _is_tiny(
        loop.params["jaxpr"].jaxpr
    ) else results


def _is_tiny(step: Jaxpr) -> bool:
    return all(
        not equation.primitive.name.startswith(LIBRARY_WORK)
        and all(getattr(value.aval, "size", 0) <= MAX_ARRAY_SIZE for value in equation.invars)
        and all(_is_tiny(own.jaxpr) for own in equation.params.values() if hasattr(own, "jaxpr"))
        for equation in step.eqns
    )


def _mark_call(context: mlir.LoweringRuleContext, result: ir.Value) -> list[ir.Value]:
    call = getattr(result.owner, "operation", None)
    if call is not None and call.name == "func.call":
        marks = {"xla_cpu_small_call": "true", "inlineable": "false"}
        texts = {name: ir.StringAttr.get(text) for name, text in marks.items()}
        call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(texts)
    return [result]


# The identity, which marks the call that has computed its argument. It vanishes under `vmap` and
# `grad`, where the loop becomes another one that may not be tiny.
_MARK = Primitive("mark_as_one_kernel")
_MARK.def_impl(lambda result: result)
_MARK.def_abstract_eval(lambda result: result)
batching.primitive_batchers[_MARK] = lambda results, axes: (results[0], axes[0])
ad.primitive_jvps[_MARK] = lambda primals, tangents: (primals[0], tangents[0])
if TRIED:
    mlir.register_lowering(_MARK, _mark_call, cacheable=False)
