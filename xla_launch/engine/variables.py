"""Values that a context keeps, and that ops can change."""

from __future__ import annotations

import itertools
from typing import Any

from xla_launch.engine.dispatch import OPEN, apply_to, current_context
from xla_launch.engine.tensors import Operand, Tensor
from xla_launch.graph import GraphError

_NUMBERS = itertools.count()


class Variable(Operand):
    """It gets its first value at once, even inside a graph, and lives as long as its context."""

    def __init__(self, value: Any, dtype: Any = None, name: str | None = None) -> None:
        self._context = context = current_context()
        first = context.constant(value, dtype)
        self.name = f"Variable_{next(_NUMBERS)}" if name is None else name
        self.dtype, self.shape = first.dtype, first.shape
        self._naming = {"shared_name": self.name, "dtype": self.dtype, "shape": self.shape}
        if self.name in context.variable_names:
            raise GraphError(f"the context already has a variable named {self.name!r}")
        context.variable_names.add(self.name)
        handle = apply_to(context, "VarHandleOp", (), self._naming)
        apply_to(context, "AssignVariableOp", (handle, first), {})

    def read(self) -> Tensor:
        return self._apply("ReadVariableOp")  # type: ignore[no-any-return]

    as_tensor = read

    def assign(self, value: Any) -> str | None:
        """In a graph this gives the node's name, to run as a target or to depend on."""
        return self._apply("AssignVariableOp", value)  # type: ignore[no-any-return]

    def assign_add(self, value: Any) -> str | None:
        return self._apply("AssignAddVariableOp", value)  # type: ignore[no-any-return]

    def assign_sub(self, value: Any) -> str | None:
        return self._apply("AssignSubVariableOp", value)  # type: ignore[no-any-return]

    def _apply(self, op: str, *values: Any) -> Any:
        in_graphs = (x.target for x in values if isinstance(x, Tensor) and x.precedence > 1)
        target = OPEN.builders[-1] if OPEN.builders else next(in_graphs, self._context)
        handle = apply_to(target, "VarHandleOp", (), self._naming)
        return apply_to(target, op, (handle, *values), {"dtype": self.dtype})

    def __repr__(self) -> str:
        return f"<Variable {self.name} of {self.dtype}{list(self.shape)}>"
