"""Calls, branches and loops. Eagerly the last two are Python's own, so tapes see through them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from xla_launch.engine.building import GraphBuilder
from xla_launch.engine.dispatch import OPEN, emit, target_of
from xla_launch.engine.tensors import Operand, Target, Tensor
from xla_launch.engine.tracing import Body, Spec
from xla_launch.graph import Attribute, Function, GraphError, Node
from xla_launch.ops.evaluation import evaluate
from xla_launch.ops.tensorflow.base import PREFIX
from xla_launch.ops.tensorflow.checking import function_dtypes, holds_effects
from xla_launch.ops.tensorflow.dtypes import DType
from xla_launch.ops.tensorflow.functions import GRADIENT


def constant(value: Any, dtype: Any = None) -> Tensor:
    """Python's floats are float32 and its ints int32, unless `dtype` says otherwise."""
    return target_of(()).constant(value, dtype)


def call(function: Function, /, *arguments: Any) -> Any:
    """One result bare, and several in a tuple."""
    return call_on(None, function, arguments)


def call_on(
    target: Target | None,
    function: Function,
    arguments: Sequence[Any],
    gradient: Function | None = None,
) -> Any:
    takes, gives = function_dtypes(function)
    if len(arguments) != len(takes):
        names = ", ".join(function.parameters)
        raise GraphError(f"function {function.name!r} takes ({names}), not {len(arguments)} inputs")
    target, inputs = as_tensors(arguments, takes, target)
    attrs: dict[str, Attribute] = {"f": function, "Tout": gives}
    if gradient:
        attrs[GRADIENT] = gradient
    is_stateful = holds_effects(function)
    if is_stateful and OPEN.tapes and not gradient:
        results = _inlined(target, function, inputs)  # So that the tapes see the variables.
    else:
        results = _results(
            emit(target, "Stateful" * is_stateful + "PartitionedCall", inputs, attrs)
        )
    return results[0] if len(results) == 1 else tuple(results)


def _inlined(target: Target, function: Function, inputs: list[Tensor]) -> list[Tensor]:
    def apply(node: Node, values: list[Tensor]) -> list[Tensor]:
        if node.op == "Const":
            return [target.constant(node.attrs["value"])]
        attrs = {name: value for name, value in node.attrs.items() if not name.startswith("_")}
        if node.op.endswith("PartitionedCall") and GRADIENT not in attrs:
            return _inlined(target, node.attr("f", Function), values)
        return _results(emit(target, node.op.removeprefix(PREFIX), values, attrs))

    return evaluate(function, inputs, apply)


def symbolic_gradient(
    function: Function, inputs: Sequence[Any], upstream: Sequence[Any]
) -> tuple[Tensor, ...]:
    """The gradient for each input, given one for each of the function's results."""
    takes, gives = function_dtypes(function)
    if (len(inputs), len(upstream)) != (len(takes), len(gives)):
        raise GraphError(
            f"the gradient of {function.name!r} takes {len(takes)} inputs and {len(gives)} "
            f"upstream gradients, not {len(inputs)} and {len(upstream)}"
        )
    target, tensors = as_tensors([*inputs, *upstream], takes + gives)
    return tuple(
        _results(emit(target, "SymbolicGradient", tensors, {"f": function, "Tout": takes}))
    )


def cond(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    target, (flag,) = as_tensors([condition])
    if not isinstance(target, GraphBuilder):
        return then() if flag else otherwise()
    first, second = Body(then, []), Body(otherwise, [])
    captures = list(first.captures | second.captures)
    branches = {"then_branch": first.finish(captures), "else_branch": second.finish(captures)}
    attrs: dict[str, Attribute] = {**branches, "Tout": function_dtypes(branches["then_branch"])[1]}
    results = _results(emit(target, "If", [flag, *captures], attrs))
    return results[0] if first.is_single else tuple(results)


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], state: Sequence[Any]
) -> tuple[Tensor, ...]:
    """Both functions take the state's items as arguments, and `body` returns the next ones."""
    target, current = as_tensors(state)
    if not isinstance(target, GraphBuilder):
        while condition(*current):
            made = body(*current)
            current = as_tensors(made if type(made) in (list, tuple) else [made])[1]
        return tuple(current)
    specs = [Spec(x.dtype) for x in current]
    test, step = Body(condition, specs), Body(body, specs)
    captures = list(test.captures | step.captures)
    attrs = {"cond": test.finish(captures), "body": step.finish(captures, returns_captures=True)}
    return tuple(_results(emit(target, "While", [*current, *captures], attrs))[: len(current)])


def as_tensors(
    values: Sequence[Any], dtypes: Sequence[DType] = (), target: Target | None = None
) -> tuple[Target, list[Tensor]]:
    values = [x.as_tensor() if isinstance(x, Operand) else x for x in values]
    target = target or target_of(values)
    pairs = zip_longest(values, dtypes)
    return target, [x if isinstance(x, Tensor) else target.constant(x, d) for x, d in pairs]


def _results(made: list[Tensor] | str) -> list[Tensor]:
    return [] if isinstance(made, str) else made
