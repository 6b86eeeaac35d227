"""The owner of many states, which spreads them over the devices of its process."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jbels.core.loops import split
from jbels.core.pytree import Tree
from jbels.data.columns import Columns
from jbels.engine.backends.predict_only import predict_in_blocks
from jbels.engine.backends.programs import Layout, run_steps
from jbels.engine.plan import Plan, Span
from jbels.engine.sizing import shapes_of, size_in_bytes
from jbels.learners.protocol import State
from jbels.parallel import sharing
from jbels.parallel.sharing import Batched

MEMBERS = PartitionSpec("members")
# On a CPU, members run side by side only as far as their states fit a core's cache together.
CACHE_BYTES = 2**18
# There, runs share work only if so much of a state is common, and the rest is no larger than this.
MIN_SHARED, MAX_OWN_BYTES = 0.25, 2**20


class BatchedStates:
    """States in pages of one size, so that one compiled program serves any number of members.

    Attributes:
        like: The shapes and types of one member's state.
        same_rows: Whether the members are runs on one stream, which may then share work.
    """

    def __init__(
        self, states: State, page_size: int, max_rows: int, same_rows: bool = False
    ) -> None:
        """`states` has the members along its first axis."""
        self.like, self.page_size, self.max_rows = shapes_of(states, skip=1), page_size, max_rows
        self.layout, self.size = Layout.of(self.like, max_rows), 0
        self.same_rows, self._programs = same_rows, dict[int, Callable]()
        self._pages: list[State] = []
        self.extend(states)

    @staticmethod
    def for_fleet(states: State) -> "BatchedStates":
        """Return a batch whose members each get a few rows, in pages that suit the machine."""
        room, most = (2**22, 16) if on_cpu() else (2**30, 1024)
        per_device = min(max(room // size_in_bytes(shapes_of(states, skip=1)), 1), most)
        return BatchedStates(states, per_device * jax.local_device_count(), max_rows=256)

    @property
    def state(self) -> State:
        """All members as one batched state, on the host."""
        pages = jax.device_get(self._pages)
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: self.size], *pages)

    def member(self, index: int) -> State:
        page, place = divmod(index, self.page_size)
        return jax.tree.map(lambda leaf: jnp.array(leaf[place]), jax.device_get(self._pages[page]))

    def extend(self, states: State) -> None:
        """Add members. The spare places of the last page repeat its last one."""
        states, used = jax.device_get(states), self.size % self.page_size
        self.size += len(states.key)
        for start in range(-used, len(states.key), self.page_size):
            places = np.clip(start + np.arange(self.page_size), 0, len(states.key) - 1)
            page = jax.tree.map(operator.itemgetter(places), states)
            if start < 0:
                last = jax.device_get(self._pages.pop())
                page = jax.tree.map(lambda a, b: np.concatenate([a[:used], b[used:]]), last, page)
            self._pages.append(_spread(page))

    def copy(self) -> "BatchedStates":
        batch = object.__new__(BatchedStates)
        vars(batch).update(vars(self), _pages=[*map(_copier(), self._pages)])
        return batch

    def copy_of_first(self) -> "BatchedStates":
        """Return a batch of the first member alone, which runs the same programs."""
        first = jax.tree.map(lambda leaf: leaf[:1], jax.device_get(self._pages[0]))
        return BatchedStates(first, self.page_size, self.max_rows)

    def mapped(self, function: Callable[[State], State]) -> "BatchedStates":
        """Go page by page, so that what `function` compiles serves any number of members."""
        pages = (jax.vmap(function)(jax.device_get(page)) for page in self._pages)
        batch = BatchedStates(next(pages), self.page_size, self.max_rows, self.same_rows)
        for page in pages:
            batch.extend(page)
        batch.size = self.size
        return batch

    def __reduce__(self) -> tuple:
        return BatchedStates.for_fleet, (self.state,)

    def pages(self, members: Iterable[int]) -> list[list[int]]:
        """Return the members in groups that `run` can take together."""
        pages = itertools.groupby(sorted(members), lambda member: member // self.page_size)
        return [list(group) for _, group in pages]

    def predict(self, index: int, x: np.ndarray) -> Columns:
        return predict_in_blocks(self.member(index), x)

    def run(self, work: dict[int, tuple[Plan, Span]], final: bool) -> dict[int, Columns]:
        """Run spans for members of one page, and keep their states if that is `final`."""
        arguments = {i: plan.steps(span) for i, (plan, span) in work.items()}
        page, places = min(arguments) // self.page_size, [i % self.page_size for i in arguments]

        def padded(*leaves: np.ndarray) -> np.ndarray:
            whole = np.zeros((self.page_size, *leaves[0].shape), leaves[0].dtype)
            whole[places] = leaves
            return whole

        if page not in self._programs:
            self._programs[page] = self._program(page, next(iter(arguments.values())))
        states = self._pages[page] if final else _copier()(self._pages[page])
        given = _spread(jax.tree.map(padded, *arguments.values()))
        states, outputs = self._programs[page](states, *given)
        if final:
            self._pages[page] = states
        outputs = jax.device_get(outputs)
        return {i: {k: a[i % self.page_size] for k, a in outputs.items()} for i in arguments}

    def _program(self, page: int, arguments: tuple) -> Callable:
        width = self.page_size // jax.local_device_count()
        if not self.same_rows or width == 1:
            return _for_each_member(run_steps, None)
        leaves, structure = jax.tree.flatten(shapes_of((self.like, *arguments)))
        # Of the rows, only what each run has issued for them is its own.
        issued = arguments[0].chunks.issued
        differs = sharing.differing(jax.device_get(self._pages[page]), width)
        differs += tuple(leaf is issued for leaf in jax.tree.leaves(arguments))
        return _for_each_member(run_steps, _batched_leaves(structure, tuple(leaves), differs))


def stacked(states: list[State]) -> State:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *states)


def repeated(state: State, count: int) -> State:
    """Return a batch of equal states, as views that take the memory of one."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *leaf.shape)), state)


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def _sharding() -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("members",)), MEMBERS)


def _spread(batch: Tree) -> Tree:
    """Put arrays on the devices, split along their first axis."""
    sharding = _sharding()
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(a.shape, sharding, a.__getitem__), batch
    )


@functools.cache
def _copier() -> Callable:
    """Left to itself, XLA gives an empty array another sharding, which would compile anew."""
    return jax.jit(lambda batch: jax.tree.map(jnp.copy, batch), out_shardings=_sharding())


@functools.cache
def _batched_leaves(structure: Tree, leaves: tuple, differs: Batched) -> Batched | None:
    """Return the arguments of `run_steps` that each run needs for itself, if sharing pays."""
    arguments = jax.tree.unflatten(structure, leaves)
    batched = sharing.reached(run_steps, arguments, differs)
    state = jax.tree.leaves(arguments[0])
    unshared = size_in_bytes([*itertools.compress(state, batched)])
    pays = unshared <= min((1 - MIN_SHARED) * size_in_bytes(state), MAX_OWN_BYTES)
    return batched if pays or not on_cpu() else None


@functools.cache
def _for_each_member(program: Callable, batched: Batched | None) -> Callable:
    """Compile `program(state, *arguments)` for spread batches. It takes over the states."""

    def on_device(states: State, *arguments: Tree) -> Tree:
        if batched:
            return sharing.run_together(program, batched, states, *arguments)
        n_members = len(states.key)
        fit = CACHE_BYTES * n_members // size_in_bytes(states) if on_cpu() else n_members
        width = max(n for n in range(1, n_members + 1) if n_members % n == 0 and n <= max(fit, 1))
        if width == 1:
            return jax.lax.map(lambda member: program(*member), (states, *arguments))
        groups = jax.tree.map(lambda a: split(a, width), (states, *arguments))
        results = jax.lax.map(lambda group: jax.vmap(program)(*group), groups)
        return jax.tree.map(lambda a: a.reshape(n_members, *a.shape[2:]), results)

    mesh = _sharding().mesh
    sharded = jax.shard_map(
        on_device, mesh=mesh, in_specs=MEMBERS, out_specs=MEMBERS, check_vma=False
    )
    return jax.jit(sharded, donate_argnums=0, out_shardings=_sharding())
