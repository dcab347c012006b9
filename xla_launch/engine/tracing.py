"""Turning a Python function that is written with our ops into a `Function`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xla_launch.engine.building import GraphBuilder, GraphTensor
from xla_launch.engine.conversion import to_array
from xla_launch.engine.dispatch import recording_on
from xla_launch.engine.tensors import Operand, Tensor
from xla_launch.graph import Function, GraphError
from xla_launch.ops.tensorflow.checking import fresh_name


class Spec(NamedTuple):
    """The type of a parameter. None is an unknown size, or in place of a shape an unknown rank."""

    dtype: Any
    shape: Sequence[int | None] | None = None


def trace(function: Callable[..., Any], /, *examples: Any, name: str | None = None) -> Function:
    """Each example is a `Spec`, or an array or a tensor of the parameter's type.

    The body's placeholders have the parameters' names, and its results are `output`, `output_1`...
    """
    own_name = getattr(function, "__name__", "")
    name = name or (own_name if own_name.isidentifier() else "")
    return Body(function, [*map(_spec, examples)], may_capture=False).finish([], name=name)


def _spec(example: Any) -> Spec:
    if isinstance(example, Spec):
        return example
    if isinstance(example, Tensor):
        return Spec(example.dtype, getattr(example, "shape", None))
    array = to_array(example)
    return Spec(array.dtype, array.shape)


class Body(GraphBuilder):
    """What it reads from the graphs around it is captured, and becomes further parameters."""

    def __init__(
        self, function: Callable[..., Any], specs: Sequence[Spec], may_capture: bool = True
    ) -> None:
        super().__init__()
        self._may_capture = may_capture
        self.captures: dict[Tensor, GraphTensor] = {}
        pairs = zip(specs, _parameter_names(function, len(specs)), strict=True)
        self._parameters = [self.placeholder(*spec, name=name) for spec, name in pairs]
        # The tapes outside see the one node that holds this function.
        with self, recording_on([]):
            made = function(*self._parameters)
            self.is_single = made is not None and type(made) not in (list, tuple)
            self._results = [
                self.adopt(x.as_tensor()) if isinstance(x, Operand) else self.constant(x)
                for x in ([made] if self.is_single else made or ())
            ]

    def adopt(self, tensor: Tensor) -> GraphTensor:
        if not (self._may_capture and isinstance(tensor, GraphTensor)) or tensor.target is self:
            return super().adopt(tensor)
        if tensor not in self.captures:
            scope, self._scope = self._scope, type(self._scope)()
            self.captures[tensor] = self.placeholder(tensor.dtype)
            self._scope = scope
        return self.captures[tensor]

    def finish(
        self, captures: Sequence[Tensor], returns_captures: bool = False, name: str = ""
    ) -> Function:
        captured = [*map(self.adopt, captures)]
        results = [
            self.op("Identity", x, name=fresh_name("output", self._nodes.__contains__)).output
            for x in (*self._results, *(captured if returns_captures else ()))
        ]
        parameters = tuple(x.output.node for x in (*self._parameters, *captured))
        return Function(self.graph, parameters, tuple(results), name)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*range(count)).arguments
    except TypeError as error:
        raise GraphError(
            f"cannot trace a function {signature} with {count} inputs: {error}"
        ) from None
    names = [name for name, value in bound.items() if type(value) is int and name.isascii()]
    return names if len(names) == count else [f"input_{i}" for i in range(count)]
