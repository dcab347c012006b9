"""Running a function node by node on the ops' host kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xla_launch.graph import Function, GraphError, Node, Output
from xla_launch.ops.registry import Array, lookup

# Takes a node's inputs. Returns one result bare, or all of them in a list.
Kernel: TypeAlias = Callable[..., Any]

LAUNCH = "XlaLaunch"


class Executor:
    """`launcher` supplies the kernels of `XlaLaunch` nodes. Without it they are plain calls."""

    def __init__(
        self,
        launcher: Callable[[Node], Kernel] | None = None,
        state: dict[object, Any] | None = None,
    ) -> None:
        self._launcher, self.state = launcher, {} if state is None else state
        self._schedules: dict[Function, _Schedule] = {}

    def call(self, function: Function, arguments: Sequence[Array]) -> list[Array]:
        schedule = self._schedules.get(function)
        if schedule is None:
            schedule = self._schedules[function] = _schedule(function, self._launcher)
        steps, initial, results = schedule
        if len(arguments) != len(function.parameters):
            raise GraphError(
                f"the function takes {len(function.parameters)} arguments "
                f"({', '.join(function.parameters)}), not {len(arguments)}"
            )
        values = [*arguments, *initial]
        read = values.__getitem__
        for name, kernel, takes_host, inputs, outputs, dead in steps:
            found = kernel(self, *map(read, inputs)) if takes_host else kernel(*map(read, inputs))
            if type(found) is not list:
                found = (found,)
            try:
                for position, slot in outputs:
                    values[slot] = found[position]
            except IndexError:
                raise GraphError(f"node {name!r} has no result {position}") from None
            del found
            for slot in dead:
                values[slot] = None
        return [*map(read, results)]


class _Step(NamedTuple):
    name: str
    kernel: Kernel
    # The executor is passed and not bound, since a cycle would keep executables until the next
    # garbage collection.
    takes_host: bool
    inputs: tuple[int, ...]
    # The position and the slot of each result that something reads.
    outputs: tuple[tuple[int, int], ...]
    # The slots that no later step reads.
    dead: tuple[int, ...]


class _Schedule(NamedTuple):
    """Every value has a slot in one list, which starts with the arguments."""

    steps: list[_Step]
    # The other slots, with the constants in place.
    initial: list[Array]
    results: tuple[int, ...]


def _schedule(function: Function, launcher: Callable[[Node], Kernel] | None) -> _Schedule:
    slots = {Output(name): slot for slot, name in enumerate(function.parameters)}
    read: dict[str, list[tuple[int, int]]] = {}
    constants: dict[int, Array] = {}

    def claim(output: Output) -> int:
        if output not in slots:
            slots[output] = len(slots)
            read.setdefault(output.node, []).append((output.position, slots[output]))
        return slots[output]

    results = tuple(map(claim, function.results))
    parameters = set(function.parameters)
    steps = []
    # Backwards, so that the first reader of a value to be met is its last.
    for node in reversed(function.body.nodes):
        if node.name in parameters:
            continue
        outputs = tuple(read.get(node.name, ()))
        if node.op == "Const":
            constants.update((slot, _read_only(node)) for _, slot in outputs)
            continue
        first_new = len(slots)
        inputs = tuple(map(claim, node.inputs))
        dead = tuple(range(first_new, len(slots)))
        if launcher is not None and node.op == LAUNCH:
            kernel, takes_host = launcher(node), False
        else:
            kernel, takes_host = partial(lookup(node).run, node), True
        steps.append(_Step(node.name, kernel, takes_host, inputs, outputs, dead))
    for name, index in slots:
        if index and (name in parameters or function.body[name].op == "Const"):
            raise GraphError(f"node {name!r} has no result {index}")
    initial = [constants.get(slot) for slot in range(len(parameters), len(slots))]
    return _Schedule(steps[::-1], initial, results)


def _read_only(constant: Node) -> np.ndarray:
    """A caller that is handed the constant must not be able to change the graph."""
    view = constant.attr("value", np.ndarray).view()
    view.flags.writeable = False
    return view


def detach(result: Array, arguments: Sequence[Array]) -> np.ndarray:
    """The result as an array that no write to an argument can change."""
    shared = any(np.may_share_memory(result, argument) for argument in arguments)
    return np.array(result) if shared else np.asarray(result)
