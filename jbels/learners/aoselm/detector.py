"""Drift detection for AOS-ELM (Section 3.3 of its paper), which leaves the tests open.

Every test here is a CUSUM of evidence, in nats, on losses between 0 and 1:

- `alarm`: the active block's loss is above its usual level. While this is positive, rows are set
  aside in the trial block, which so holds just the rows since the likely change. At 0 the trial
  is rolled back. Past `warning_level` there is a warning.
- `lead`: a challenger, the trial block or an old one, predicts the same rows better than the
  active block. After a warning, a lead past `drift_level` wins.
- `fit` and `misfit`: an old block's loss is, or is not, back at its usual level. They tell a
  concept that returns from a new one that resembles it.
"""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jbels.core.numerics import divide
from jbels.core.pytree import choose, record
from jbels.learners.aoselm.concepts import Concepts, activate, clear, settle

# The rise in loss that the tests are tuned to, and the least loss that they take as usual.
MARGIN = 0.04
MIN_LOSS = 0.005
# A challenger bets this share of its wealth on each row; its lead is the log of its wealth.
STAKE = 0.35
# The evidence that accepts or rejects an old block, and the rows after which the larger decides.
ACCEPT_LEVEL = 3.5
REJECT_LEVEL = 5.0
DECIDE_AFTER_ROWS = 1500
MAX_TRIAL_ROWS = 4000
# The usual loss is a mean over the last third of a block's rows, within these bounds.
MIN_ROWS = 100
MEMORY = 5000


@record
class Trial:
    """The evidence since `alarm` last left 0. `lead` has a last entry for the trial block."""

    rows: Float[Array, ""]
    loss: Float[Array, ""]
    alarm: Float[Array, ""]
    warned: Bool[Array, ""]
    lead: Float[Array, " slots_and_one"]
    fit: Float[Array, " slots"]
    misfit: Float[Array, " slots"]


@record
class Detector:
    """Each block's usual loss, the rows behind that figure, and the running trial."""

    usual: Float[Array, " slots"]
    n_rows_seen: Float[Array, " slots"]
    trial: Trial


def init(n_slots: int) -> Detector:
    return Detector(
        usual=jnp.zeros(n_slots), n_rows_seen=jnp.zeros(n_slots), trial=_new_trial(n_slots)
    )


def observe(
    detector: Detector,
    concepts: Concepts,
    losses: Float[Array, "slots_and_one rows"],
    labelled: Bool[Array, " rows"],
    warning_level: Array | float,
    drift_level: Array | float,
) -> tuple[Detector, Concepts, Bool[Array, ""], Bool[Array, ""]]:
    """Judge a chunk whose rows are in the trial block, and say if it warned and if it drifted."""
    before = detector.trial
    trial = _add_evidence(detector, concepts.active, losses, labelled)
    trial = dataclasses.replace(trial, warned=trial.warned | (trial.alarm > warning_level))
    detector = dataclasses.replace(detector, trial=trial)

    drift, returning, slot = _decide(detector, concepts, drift_level)
    slot = jnp.where(returning, slot, concepts.spare)
    rollback = ~drift & ((trial.alarm == 0) | (trial.rows >= MAX_TRIAL_ROWS))

    committed = activate(choose(returning, concepts, clear(concepts, slot)), slot)
    concepts = choose(drift, committed, concepts)
    concepts = choose(drift | rollback, settle(concepts), concepts)
    restarted = restart(choose(returning, detector, forget(detector, slot)))
    detector = choose(rollback, restart(_update_usual_loss(detector, concepts.active)), detector)
    return choose(drift, restarted, detector), concepts, trial.warned & ~before.warned, drift


def restart(detector: Detector) -> Detector:
    return dataclasses.replace(detector, trial=_new_trial(len(detector.usual)))


def forget(detector: Detector, slot: Array) -> Detector:
    return dataclasses.replace(detector, n_rows_seen=detector.n_rows_seen.at[slot].set(0))


def _new_trial(n_slots: int) -> Trial:
    return Trial(
        rows=jnp.zeros(()),
        loss=jnp.zeros(()),
        alarm=jnp.zeros(()),
        warned=jnp.zeros((), bool),
        lead=jnp.zeros(n_slots + 1),
        fit=jnp.zeros(n_slots),
        misfit=jnp.zeros(n_slots),
    )


def _add_evidence(detector: Detector, active: Array, losses: Array, labelled: Array) -> Trial:
    """Add a chunk's evidence to the trial."""
    trial, n_rows = detector.trial, labelled.sum(dtype=float)
    losses = jnp.where(labelled[None], losses, 0)
    total = losses[:-1].sum(axis=1)
    usual = jnp.clip(detector.usual, MIN_LOSS, 1 - 2 * MARGIN)
    worse = total * jnp.log1p(MARGIN / usual) + (n_rows - total) * jnp.log1p(-MARGIN / (1 - usual))
    winnings = jnp.log1p(STAKE * (losses[active][None] - losses)).sum(axis=1)
    # An empty trial block has made no prediction worth judging.
    winnings = winnings.at[-1].multiply((trial.rows > 0).astype(float))
    settled = detector.n_rows_seen[active] >= MIN_ROWS
    return dataclasses.replace(
        trial,
        rows=trial.rows + n_rows,
        loss=trial.loss + total[active],
        alarm=jnp.where(settled, jnp.maximum(trial.alarm + worse[active], 0), 0),
        lead=jnp.maximum(trial.lead + winnings, 0),
        fit=jnp.maximum(trial.fit - worse, 0),
        misfit=jnp.maximum(trial.misfit + worse, 0),
    )


def _decide(
    detector: Detector, concepts: Concepts, drift_level: Array | float
) -> tuple[Bool[Array, ""], Bool[Array, ""], Int[Array, ""]]:
    """Return whether to commit, whether to an old block, and to which."""
    trial = detector.trial
    lead, newcomer = trial.lead[:-1], trial.lead[-1]
    known = concepts.used & (detector.n_rows_seen >= MIN_ROWS)
    rivals = known & (lead > drift_level)
    overdue = trial.rows >= DECIDE_AFTER_ROWS
    accepted = rivals & ((trial.fit > ACCEPT_LEVEL) | (overdue & (trial.fit > trial.misfit)))
    undecided = rivals & ~overdue & ((trial.misfit < REJECT_LEVEL) | (trial.fit > 0))
    returning = trial.warned & accepted.any()
    # With one slot there is no room for a second concept, and the newcomer replaces the first.
    new = trial.warned & (newcomer > drift_level) & ~undecided.any()
    return returning | new, returning, jnp.argmax(jnp.where(accepted, lead, -1)).astype(jnp.int32)


def _update_usual_loss(detector: Detector, slot: Array) -> Detector:
    """Count a trial that found no drift towards the block's usual loss."""
    trial = detector.trial
    n_rows_seen = jnp.minimum(detector.n_rows_seen[slot] + trial.rows, 3 * MEMORY)
    rate = jnp.minimum(divide(3 * trial.rows, n_rows_seen), 1)
    change = rate * (divide(trial.loss, trial.rows) - detector.usual[slot])
    return dataclasses.replace(
        detector,
        usual=detector.usual.at[slot].add(change),
        n_rows_seen=detector.n_rows_seen.at[slot].set(n_rows_seen),
    )
