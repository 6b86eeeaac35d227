"""Run plans on the states' owner, block by block, and time them."""

import itertools
import time
from collections.abc import Callable, Iterable, Sequence

from jbels import native
from jbels.engine.backends.native import NativeStates, in_parallel
from jbels.engine.backends.owners import Owner
from jbels.engine.plan import Log, Plan
from jbels.engine.routing import add_logs


def execute(
    states: Owner,
    plans: dict[int, Plan],
    log: Log,
    after_block: Callable[[int, float], None] | None,
) -> None:
    """The members of a page run side by side. See `Runner` for `after_block`."""
    blocks = [
        ({i: span for i, span in zip(page, spans, strict=True) if span}, final)
        for page, final in itertools.product(states.pages(plans), (True, False))
        for spans in itertools.zip_longest(*(plans[i].spans(final) for i in page))
    ]
    for n_done, (busy, final) in enumerate(blocks, 1):
        started = time.perf_counter()
        outputs = states.run({i: (plans[i], span) for i, span in busy.items()}, final)
        log.seconds += (seconds := time.perf_counter() - started)
        for i, span in busy.items():
            n_drifts = len(log.drifts)
            plans[i].receive(span, outputs[i], log)
            log.drift_members += [i] * (len(log.drifts) - n_drifts)
        if after_block:
            after_block(len(blocks) - n_done, seconds)
    for plan in plans.values():
        plan.close()


def compile_for(states: Owner, plans: dict[int, Plan], log: Log) -> bool:
    """Run no steps of the plans' program, so that compiling is timed apart.

    Returns whether there was a program.
    """
    if isinstance(states, NativeStates):
        return True
    for member, plan in plans.items():
        if plan.spans(final=True) or plan.spans(final=False):
            started = time.perf_counter()
            states.run({member: (plan, (0, 0))}, final=False)
            log.compile_seconds += time.perf_counter() - started
            return True
    return False


def in_groups(
    states: Owner, work: Callable[[Iterable[int], Log], dict], members: Sequence[int], log: Log
) -> dict:
    """Do some work for all members together or, on the kernel, for each alone on a thread."""
    if not isinstance(states, NativeStates) or len(members) < 2:
        return work(members, log)
    logs = {i: Log() for i in members}
    results = in_parallel(lambda i: work([i], logs[i]), members)
    add_logs(log, [*logs.values()], min(native.n_threads(), len(members)))
    return {i: value for result in results for i, value in result.items()}
