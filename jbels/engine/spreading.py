"""Deal a fleet's members out to the processes of a job, and bring them together again."""

import dataclasses
import operator

import jax

from jbels.engine.backends import owners
from jbels.engine.queue import Queue
from jbels.engine.runner import Runner
from jbels.learners.protocol import State
from jbels.parallel.hosts import Share


def spread(runner: Runner) -> Runner:
    """Return a fleet with only this process's members, whose queues it shares with the given one.

    Any other runner is returned as it is.
    """
    if runner.members is None or runner.share == (share := Share.of_this_process()):
        return runner
    pick_local = operator.itemgetter(held_states(share, runner.n_members))
    states = owners.for_fleet(jax.tree.map(pick_local, runner.states.state))
    return dataclasses.replace(
        runner, states=states, queues=runner.queues[share.local], share=share
    )


def held_states(share: Share, n_members: int) -> slice:
    """A process without a member holds a spare state, which tells it the shapes."""
    return share.local if share.size(n_members) else slice(1)


def whole(runner: Runner) -> Runner:
    """Return a runner that holds every member."""
    if runner.share.count == 1:
        return runner
    states = owners.for_fleet(whole_state(runner))
    queues = runner.share.collect("the queues", runner.queues)
    return dataclasses.replace(runner, states=states, queues=queues, share=Share())


def whole_state(runner: Runner) -> State:
    share, state, n_local = runner.share, runner.states.state, len(runner.queues)
    if share.count == 1:
        return state
    return jax.tree.map(lambda leaf: share.collect_rows("the states", leaf[:n_local]), state)


def member_of(runner: Runner, member: int) -> tuple[State, Queue]:
    """Return a member's state and queue, from whichever process holds them."""
    share = runner.share
    if share.count == 1:
        return runner.states.member(member), runner.queues[member]
    index, owner = divmod(member, share.count)
    local: tuple = ()
    if owner == share.index:
        local = jax.device_get(jax.tree.leaves(runner.states.member(index))), runner.queues[index]
    leaves, queue = share.exchange(f"member {member}", local)[owner]
    return jax.tree.unflatten(jax.tree.structure(runner.states.like), leaves), queue
