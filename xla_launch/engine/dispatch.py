"""Applying an op: eagerly, to a graph or to a parallel device, as its inputs and scopes say."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.engine.conversion import to_attributes
from xla_launch.engine.tensors import Operand, Target, Tensor
from xla_launch.graph import (
    PLACEHOLDER,
    Attribute,
    Function,
    Graph,
    GraphError,
    Location,
    Node,
    Output,
)
from xla_launch.ops.tensorflow.base import SIGNATURES, registered_name, signature_of
from xla_launch.ops.tensorflow.checking import completed
from xla_launch.ops.tensorflow.dtypes import DType, plain
from xla_launch.ops.tensorflow.signatures import Argument, Signature

if TYPE_CHECKING:
    from xla_launch.engine.building import GraphBuilder
    from xla_launch.engine.context import Context
    from xla_launch.engine.tape import GradientTape


class _Scopes(threading.local):
    """What this thread's `with` blocks have opened, the innermost last."""

    def __init__(self) -> None:
        self.builders: list[GraphBuilder] = []
        self.contexts: list[Context] = []
        self.tapes: list[GradientTape] = []


OPEN = _Scopes()
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@contextmanager
def recording_on(tapes: list[GradientTape]) -> Iterator[None]:
    outer, OPEN.tapes = OPEN.tapes, tapes
    try:
        yield
    finally:
        OPEN.tapes = outer


def caller() -> Location:
    """The user's line that has led here."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_lineno)


def current_context() -> Context:
    from xla_launch.engine.context import default_context

    return OPEN.contexts[-1] if OPEN.contexts else default_context()


def target_of(values: Iterable[Any]) -> Target:
    if OPEN.builders:
        return OPEN.builders[-1]
    tensors = [x for x in values if isinstance(x, Tensor)]
    return max(tensors, key=lambda x: x.precedence).target if tensors else current_context()


def apply(op: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
    """One result bare, and several in a tuple. A node without any gives its name."""
    return apply_to(None, op, inputs, attrs, name)


def apply_to(
    target: Target | None,
    op: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    name: str | None = None,
) -> Any:
    signature = signature_of(op)
    values = [*map(_gathered, _spread(signature, inputs))]
    target = target or target_of(values)
    arguments = signature.bind(Node(name or op, registered_name(op)), len(values))
    try:
        attrs = to_attributes(signature, attrs)
        tensors = _tensors(target, arguments, values, attrs)
    except GraphError as error:
        raise GraphError(f"node {name or op!r} ({registered_name(op)}): {error}") from None
    results = emit(target, op, tensors, attrs, name)
    if isinstance(results, str) or not results:
        return results or None
    is_single = len(signature.outputs) == 1 and not signature.outputs[0].is_many
    return results[0] if is_single else tuple(results)


def emit(
    target: Target,
    op: str,
    inputs: Sequence[Tensor],
    attrs: Mapping[str, Attribute],
    name: str | None = None,
) -> list[Tensor] | str:
    results = target.emit(op, inputs, attrs, name)
    if not isinstance(results, str):
        for tape in OPEN.tapes:
            tape.record(op, attrs, inputs, results)
    return results


def _spread(signature: Signature, inputs: Sequence[Any]) -> list[Any]:
    """The values of a repeated argument come in a list, or one by one."""
    if len(inputs) != len(signature.inputs):
        return list(inputs)
    pairs = zip(signature.inputs, inputs, strict=True)
    return [y for a, x in pairs for y in (x if a.is_many and type(x) in (list, tuple) else [x])]


def _gathered(value: Any) -> Any:
    """A list that holds tensors is packed into one."""
    if isinstance(value, Operand):
        return value.as_tensor()
    if type(value) in (list, tuple) and any(isinstance(x, Operand) for x in value):
        return apply("Pack", value)
    return value


def _tensors(
    target: Target, arguments: list[Argument], values: list[Any], attrs: Mapping[str, Attribute]
) -> list[Tensor]:
    """Data takes the dtype that the op, an attribute or another input of its type calls for."""
    pairs, known = list(zip(arguments, values, strict=True)), dict[str, Any]()
    for kinds in (np.ndarray | np.generic, Tensor):
        known |= {a.dtype: plain(x.dtype) for a, x in pairs if isinstance(x, kinds)}
    known |= attrs

    def tensor(argument: Argument, value: Any) -> Tensor:
        shared = None if argument.is_list else known.get(argument.dtype)
        made = target.constant(value, shared if argument.fixed is None else argument.fixed)
        known.setdefault(argument.dtype, made.dtype)
        return made

    return [x if isinstance(x, Tensor) else tensor(a, x) for a, x in pairs]


def one_op(op: str, attrs: Mapping[str, Attribute], inputs: Sequence[Tensor]) -> Function:
    """The function that does nothing but apply the op. Equal ones are mostly one object."""
    items: Any = tuple((name, value, type(value)) for name, value in attrs.items())
    return _one_op(op, items, tuple([x.dtype for x in inputs]))


@lru_cache(1024)
def _one_op(
    op: str, attrs: tuple[tuple[str, Attribute, type], ...], dtypes: tuple[DType, ...]
) -> Function:
    parameters = [Node(f"x{i}", PLACEHOLDER, attrs={"dtype": d}) for i, d in enumerate(dtypes)]
    names = tuple(node.name for node in parameters)
    node = Node(op, registered_name(op), tuple(map(Output, names)), {k: v for k, v, _ in attrs})
    node = completed(node, list(dtypes))
    results = tuple(Output(op, i) for i in range(len(SIGNATURES[node.op].output_dtypes(node))))
    return Function(Graph([*parameters, node]), names, results)
