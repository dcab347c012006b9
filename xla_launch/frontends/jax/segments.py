"""A run of steps that is about to be computed: its inputs, and the results that are needed."""

from __future__ import annotations

from collections.abc import Sequence as Items
from typing import Any

from xla_launch.frontends.jax.calls import Call
from xla_launch.frontends.jax.modes import MAX_SEQUENCES, Mode, remember
from xla_launch.frontends.jax.nodes import Node
from xla_launch.frontends.jax.sequence import Sequence
from xla_launch.graph import Location

# A call, its operands (nodes and Python scalars), its results, and its line if that is wanted.
Step = tuple[Call, Items[Any], list[Node], Location | None]

# A smaller buffer is cheaper to allocate than to give away.
MIN_DONATED_BYTES = 1 << 17


class Segment:
    def __init__(self, steps: list[Step], mode: Mode) -> None:
        self.steps = steps
        inputs: list[Node] = []
        results: list[Node] = []
        scalars: list[complex] = []
        numbers: dict[Node, int] = {}
        # Each call, then for each array operand the number of a result, or ~ that of an input.
        structure: list[Any] = []
        for call, operands, made, _ in steps:
            structure.append(call)
            for operand in operands:
                if type(operand) is not Node:
                    scalars.append(operand)
                    continue
                if (number := numbers.get(operand)) is None:
                    number = numbers[operand] = ~len(inputs)
                    inputs.append(operand)
                structure.append(number)
            for node in made:
                numbers[node] = len(results)
                results.append(node)
        self.inputs, self.results, self.scalars = inputs, results, scalars
        self.needed = {i for i, node in enumerate(results) if node.owner() is not None}
        self.spare = [
            i
            for i, node in enumerate(inputs)
            if node.type.nbytes >= MIN_DONATED_BYTES and node.is_private and node.owner() is None
        ]
        key = tuple(structure)
        if (sequence := mode.sequences.get(key)) is None:
            sequence = Sequence(mode, steps, numbers, [node.type for node in inputs])
            remember(mode.sequences, key, sequence, MAX_SEQUENCES)
        self._sequence = sequence

    def keep_for(self, later: set[Node]) -> None:
        """Keep what the later steps read, and add to that what these do."""
        if later:
            self.needed.update(i for i, node in enumerate(self.results) if node in later)
            self.spare = [i for i in self.spare if self.inputs[i] not in later]
        later.update(self.inputs)
        self._sequence.outputs |= self.needed

    def run(self) -> None:
        if self.needed:
            self._sequence.run(self)
