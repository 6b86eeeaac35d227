"""Save and load states, models and unfinished runs."""

import collections
import dataclasses
import functools
import importlib.metadata
import itertools
import os
from collections.abc import Iterable
from pathlib import Path

import jax
import jax.numpy as jnp

from jbels.core.pytree import Tree
from jbels.engine.backends import owners
from jbels.engine.model import Model, live_part_of, pending_of, runner_of
from jbels.engine.pending import SavedPending
from jbels.engine.runner import Runner
from jbels.engine.spreading import whole
from jbels.evaluation.run import SavedRun
from jbels.learners.protocol import State
from jbels.learners.registry import plain_config
from jbels.live.state import SavedLive
from jbels.parallel.hosts import Share
from jbels.storage import archive, fleets, migrations, records, states

REWOUND = "rewound/"
WHOLE = Share()


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What a file holds. `state` lacks the rows that wait in `runner`, if there is one.

    Attributes:
        rewound: The same run one row earlier, if its last row may have been half written.
    """

    header: archive.Json
    state: State
    runner: Runner | None = None
    run: SavedRun | None = None
    rewound: "Checkpoint | None" = None
    live: SavedLive | None = None
    pending: SavedPending | None = None


def save(path: str | os.PathLike, state: State | Model) -> None:
    """Write a state or a `Model` to one `.npz` file. A failure leaves an older file whole.

    Under `jax.distributed`, every process must call this to save a fleet, and each writes it all.

    >>> import jax, jbels
    >>> jbels.save("state.npz", jbels.init(jbels.BLS(), jax.random.key(0), 3, n_classes=2))
    """
    if not isinstance(state, Model):
        write(Path(path), state)
    elif (runner := runner_of(state)).share != WHOLE:
        with runner.share.together():
            write(Path(path), runner)
    else:
        archive.write(Path(path), *pack_model(state))


def load(path: str | os.PathLike) -> Tree:
    """Return the state in a checkpoint, whether it was saved alone or as part of a model.

    >>> import jax, jbels
    >>> jbels.save("state.npz", jbels.init(jbels.BLS(), jax.random.key(0), 3, n_classes=2))
    >>> jbels.load("state.npz").n_features
    3
    """
    checkpoint = read(Path(path))
    if checkpoint.runner is None:
        return jax.tree.map(jnp.asarray, checkpoint.state)
    return Model(checkpoint.runner).state


def load_model(path: str | os.PathLike) -> Model:
    """Return the model in a checkpoint from `jbels run`, or from `save` with a `Model`.

    Under `jax.distributed`, each process keeps only its own members of a fleet.

    >>> import jbels
    >>> table = {"sky": ["sun", "rain"] * 50, "wet": ["no", "yes"] * 50}
    >>> jbels.save("model.npz", jbels.evaluate(jbels.AOSELM(), table).model)
    >>> jbels.load_model("model.npz")
    Model(AOSELM, target=wet, rows=100)
    """
    checkpoint = read(Path(path), Share.of_this_process())
    with archive.naming_damage(Path(path)):
        pending = checkpoint.pending.restored(Path(path).parent) if checkpoint.pending else None
        live = checkpoint.live and checkpoint.live.restored()
    return Model(_runner_in(checkpoint, path), pending=pending, live=live)


def load_runner(path: Path, share: Share = WHOLE) -> Runner:
    return _runner_in(read(path, share), path)


def pack_model(model: Model, beside: Path | None = None) -> tuple[archive.Json, archive.Arrays]:
    """Waiting rows that are on disk in the folder `beside` are named, rather than copied."""
    header, arrays, _ = _pack(whole(runner_of(model)), None)
    if pending := pending_of(model):
        header["pending"] = records.pack(pending.saved(beside), "pending", arrays)
    if live := live_part_of(model):
        header["live"] = records.pack(live.saved(), "live", arrays)
    return header, arrays


def _runner_in(checkpoint: Checkpoint, path: str | os.PathLike) -> Runner:
    if (runner := checkpoint.runner) is None:
        raise ValueError(
            f"{path} holds a state without columns or labels: open it with jbels.load, "
            "or save report.model rather than report.state"
        )
    return runner


def write(
    path: Path | None,
    saved: State | Runner,
    run: SavedRun | None = None,
    rewound: tuple[Runner, SavedRun] | None = None,
) -> None:
    """Without a path, only hand this process's members to the processes that write."""
    header, arrays, more = _pack(saved, run)
    if rewound:
        header["rewound"], earlier, rest = _pack(*rewound)
        arrays |= {REWOUND + name: array for name, array in earlier.items()}
        more = itertools.chain(more, (array._replace(name=REWOUND + array.name) for array in rest))
    if path:
        archive.write(path, header, arrays, more)
    else:
        for array in more:
            collections.deque(array.pieces, maxlen=0)


def read(path: Path, share: Share = WHOLE) -> Checkpoint:
    """Of a fleet, keep only the members in `share`."""
    header, arrays = archive.read(path, functools.partial(fleets.own_rows, share))
    states.warn_of_rounding(arrays)
    try:
        with archive.naming_damage(path):
            share = share if share != WHOLE and fleets.can_be_dealt(header) else WHOLE
            return _unpack(*migrations.to_current(header, arrays), share)
    except records.UnknownName as error:
        raise ValueError(
            f"{path} is from a newer jbels, which has {error}; upgrade jbels"
        ) from None


def _pack(
    saved: State | Runner, run: SavedRun | None
) -> tuple[archive.Json, archive.Arrays, Iterable[archive.InPieces]]:
    arrays: archive.Arrays = {}
    header: archive.Json = {"jbels": importlib.metadata.version("jbels")}
    if not isinstance(saved, Runner):
        return header | {"state": states.pack(saved, arrays)}, arrays, ()
    is_whole = saved.share == WHOLE
    common = saved if is_whole else dataclasses.replace(saved, queues=[])
    header["model"] = records.pack(common, "model", arrays)
    header["run"] = records.pack(run, "run", arrays)
    header["state"] = states.pack(state := saved.states.state, arrays)
    return header, arrays, () if is_whole else fleets.gather(saved, state.config, header, arrays)


def _unpack(header: archive.Json, arrays: archive.Arrays, share: Share) -> Checkpoint:
    state = states.unpack(header["state"], arrays)
    if not header.get("model"):
        return Checkpoint(header, state)
    owner = owners.for_one(state) if state.key.ndim == 1 else owners.for_fleet(state)
    config = plain_config(jax.tree.map(lambda leaf: leaf[(0,) * leaf.ndim], state.config))
    if share != WHOLE:
        fleets.drop_other_queues(share, header)
    runner = records.unpack(header["model"], arrays, states=owner, config=config, share=share)
    earlier = {k.removeprefix(REWOUND): a for k, a in arrays.items() if k.startswith(REWOUND)}
    rewound = _unpack(header["rewound"], earlier, share) if "rewound" in header else None
    parts = {name: records.unpack(header.get(name), arrays) for name in ("run", "live", "pending")}
    return Checkpoint(header, state, runner, rewound=rewound, **parts)
