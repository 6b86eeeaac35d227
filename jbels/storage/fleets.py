"""A fleet that several processes hold, in the same file as one that a single process holds.

Members pass between the processes and the file a few at a time, so that none holds them all.
"""

import re
from collections.abc import Iterator

import jax
from numpy.typing import NDArray

from jbels.engine.runner import Runner
from jbels.engine.spreading import held_states
from jbels.learners.protocol import Config
from jbels.parallel.hosts import Share
from jbels.storage import configs, records
from jbels.storage.archive import EVERY_ROW, VERSION, Arrays, InPieces, Json

# About so many bytes of states, or so many queues, are gathered from all processes at a time.
PIECE_BYTES, PIECE_QUEUES = 2**22, 256
# The name of an array that belongs to members, perhaps in the rewound run.
OF_MEMBERS = re.compile(r"(?:(rewound)/)?(?:state/|model/queues/(\d+)/)")


def gather(runner: Runner, config: Config, header: Json, arrays: Arrays) -> Iterator[InPieces]:
    """Turn what was packed of this process's members, without the queues, into the whole fleet.

    The queues and the members' `config` join `header` at once, and the states leave `arrays`.
    Every process must then go through all pieces of the result, in order.
    """
    share, n_members = runner.share, runner.n_members
    numbers = range(n_members)[share.local]
    queues: list[Arrays] = [{} for _ in numbers]
    packed = [
        records.pack(queue, f"model/queues/{number}", queue_arrays)
        for number, queue, queue_arrays in zip(numbers, runner.queues, queues, strict=True)
    ]
    _model(header)["queues"] = share.collect("a save", packed)
    config = jax.tree.map(lambda leaf: share.collect_rows("a save", leaf[: len(numbers)]), config)
    header["state"] |= configs.pack(config)
    states = {name: arrays.pop(name) for name in [*arrays] if name.startswith("state/")}

    def rounds(size: int) -> list[slice]:
        step = max(size // share.count, 1)
        return [slice(i, i + step) for i in range(0, -(-n_members // share.count), step)]

    def pieces(name: str, leaf: NDArray) -> Iterator[NDArray]:
        for rows in rounds(PIECE_BYTES // max(leaf[0].nbytes, 1)):
            yield share.collect_rows(f"a save of {name}", leaf[: len(numbers)][rows])

    def everything() -> Iterator[InPieces]:
        for members in rounds(PIECE_QUEUES):
            for queue in share.collect("a save of the queues", queues[members]):
                yield from (InPieces(name, a.shape, a.dtype, [a]) for name, a in queue.items())
        for name, leaf in states.items():
            yield InPieces(name, (n_members, *leaf.shape[1:]), leaf.dtype, pieces(name, leaf))

    return everything()


def can_be_dealt(header: Json) -> bool:
    """A live model is held whole, and so is one in an older format until it next learns."""
    is_model = header["version"] == VERSION and header.get("model") and not header.get("live")
    return bool(is_model and _model(header)["members"])


def own_rows(share: Share, header: Json, name: str) -> slice | None:
    """The `Selection` that reads only a process's own members."""
    if share.count == 1 or not (match := OF_MEMBERS.match(name)) or not can_be_dealt(header):
        return EVERY_ROW
    rewound, member = match.groups()
    if member is None:
        return held_states(share, len(_model(header[rewound] if rewound else header)["queues"]))
    return EVERY_ROW if int(member) % share.count == share.index else None


def drop_other_queues(share: Share, header: Json) -> None:
    _model(header)["queues"] = _model(header)["queues"][share.local]


def _model(header: Json) -> Json:
    return header["model"]["model"]
