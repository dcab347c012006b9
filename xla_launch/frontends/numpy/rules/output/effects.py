"""Recording one effect, and the conditions under which any can be put off until the commit."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from xla_launch.frontends.numpy.rules.access import row_logs
from xla_launch.frontends.numpy.rules.output import texts
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.refusal import too_large, unsupported_call
from xla_launch.frontends.numpy.symbolic.values import (
    ArrayValue,
    HostValue,
    TupleValue,
    Value,
    parts,
)
from xla_launch.runtime.process.writers import other_writers

# A bound method of a stream or of a progress bar, and its arguments.
Operation = tuple[Any, ...]
# Turns the real arguments of one effect into operations. It has no effect itself, and may raise.
Prepare = Callable[..., list[Operation]]

# What one place may write in one call or launched iteration. A longer inner loop runs in chunks.
MAX_ROWS = 1 << 13
# Rough times for formatting a line and an element of an array, of which NumPy shows only so many.
ROW_SECONDS, ELEMENT_SECONDS, SHOWN_ELEMENTS = 1e-6, 3e-6, 1000
MAX_FORMATTING_SECONDS = 0.5

_FILE_BUFFERS = (io.BufferedWriter, io.BufferedRandom)
_USED_MEMBERS = (
    "__delattr__", "__getattribute__", "__setattr__", "buffer", "closed", "encoding", "errors",
    "flush", "write",
)  # fmt: skip
_ERROR_HANDLERS = frozenset({
    "backslashreplace", "ignore", "namereplace", "replace", "strict", "surrogateescape",
    "surrogatepass", "xmlcharrefreplace",
})  # fmt: skip
# What `kind_of_stream` says of a stream that can take collected output.
IN_MEMORY, FILE = "in memory", "file"


def record(t: Trace, name: str, kind: str, prepare: Prepare, *arguments: Value) -> None:
    """Collect an effect on a stream of this kind. The arguments are snapshots or host objects."""
    log = t.effects
    if kind not in (IN_MEMORY, FILE):
        raise unsupported_call(
            f"`{name}` is not compiled where {kind}",
            "write to an ordinary file, or collect the text and write it later",
        )
    if kind == FILE and t.guards.pin(t.guards.read(_has_other_writers)):
        # Writing lets them run, between the commit's validation and its stores.
        raise unsupported_call(
            f"`{name}` is not compiled while the script has other threads or signal handlers",
            "collect the values in a list, and write them after the loop",
        )
    refuse_if_rare(t, f"`{name}`")
    log.rows = log.rows or row_logs.RowLog(t.new_counter())
    shown = (texts.snapshot(t, x) if texts.is_text(x) else x for x in arguments)
    row = TupleValue((t.scalar(log.trip, int), HostValue(prepare), *shown))
    row_logs.add_row(t, log.rows, row, _limit_output(t, row), is_snapshot=True)
    log.is_in_memory &= kind == IN_MEMORY


def _limit_output(t: Trace, row: Value) -> int | None:
    """Bound what one launch holds back. Returns the rows for one call or launched iteration."""
    repetitions, is_certain = t.repetitions(), not _is_under_branch(t)
    if repetitions and repetitions > MAX_ROWS and is_certain:
        raise too_large(
            "one iteration writes too much output",
            "collect the values in an array, and write them after the loop",
        )
    arrays = [x.buffer.type.size for x in parts(row) if isinstance(x, ArrayValue)]
    seconds = ROW_SECONDS + sum(ELEMENT_SECONDS * (10 + min(x, SHOWN_ELEMENTS)) for x in arrays)
    seconds *= min(repetitions or 1, MAX_ROWS)
    t.effects.seconds += seconds * is_certain
    t.most_trips = min(t.most_trips, max(int(MAX_FORMATTING_SECONDS / seconds), 4))
    return repetitions and min(repetitions, MAX_ROWS)


def _is_under_branch(t: Trace) -> bool:
    entries = [scope.entry for scope in t.scopes() if not scope.is_launched_loop]
    return any(path.condition is not True for path in (t.path, *entries))


def _has_other_writers() -> bool:
    return bool(other_writers())


def refuse_if_rare(t: Trace, what: str) -> None:
    """Make a branch with output a side exit, until it is known to be taken often.

    A launch computes both arms of a branch, whereas a side exit costs nothing until it is taken.
    """
    if not t.effects.collects_branches and _is_under_branch(t):
        t.effects.has_side_exits = True
        t.effects.has_inner_side_exits |= t.repetitions() != 1
        raise unsupported_call(
            f"{what} is left to Python, which is faster while it is rare",
            "leave it as it is: it is compiled once it is frequent",
        )


def consult(t: Trace, find_containers: Callable[..., list[Any]], *objects: HostValue) -> None:
    """Note the dicts and lists that an effect depends on, and which only its guards read."""
    t.effects.consulted.append(t.guards.read(find_containers, *objects))


def namespace_of(holder: object) -> list[Any]:
    """For `consult`, the attributes of one object."""
    return [vars(holder)]


def require_unchanged_settings(t: Trace) -> None:
    """Refuse a trace that changes what its effects consult, as `log.filters.append(f)` does."""
    changed = [t.heap.holders[x] for x in (*t.heap.changed_holders, *t.append_logs)]
    for containers in t.effects.consulted if changed else ():
        if t.guards.pin(t.guards.read(_holds_any, containers, *changed)):
            raise unsupported_call(
                "a logger, a stream or a progress bar is changed and used here",
                "set it up before the loop",
            )


def _holds_any(containers: list[Any], *objects: object) -> bool:
    return not {*map(id, containers)}.isdisjoint(map(id, objects))


def require_statement(t: Trace, name: str) -> None:
    """Refuse a call whose result, which only the replay would give, is used."""
    if not (t.effects.call and t.effects.call.is_statement):
        raise unsupported_call(
            f"the result of `{name}` is used", "make the call a statement of its own"
        )


def kind_of_stream(stream: Any) -> str:
    """`IN_MEMORY` or `FILE` if writing to it runs none of the script's code, or else why not."""
    layers = [stream]
    if is_text_file_class(type(stream)):
        layers.append(stream.buffer)
        if type(layers[-1]) in _FILE_BUFFERS:
            layers.append(layers[-1].raw)
        if type(layers[-1]) not in (io.FileIO, io.BytesIO):
            return f"the stream writes to a {type(layers[-1]).__name__}"
        if not _has_standard_codec(stream):
            return "the stream has an encoding of the script's"
    elif type(stream) is not io.StringIO:
        return f"the stream is a {type(stream).__name__}"
    if any(map(has_replaced_method, layers)):
        return "the script has replaced a method of the stream"
    if stream.closed:
        return "the stream is closed"
    return IN_MEMORY if type(stream) is io.StringIO else FILE


def is_text_file_class(kind: type) -> bool:
    """Whether it is `TextIOWrapper`, or a subclass that writes in the same way, as pytest's do."""
    return issubclass(kind, io.TextIOWrapper) and all(
        getattr(kind, name) is getattr(io.TextIOWrapper, name) for name in _USED_MEMBERS
    )


def _has_standard_codec(stream: io.TextIOWrapper) -> bool:
    encoder = codecs.lookup(stream.encoding).incrementalencoder
    return encoder.__module__.startswith("encodings.") and stream.errors in _ERROR_HANDLERS


def has_replaced_method(holder: object) -> bool:
    """Whether an attribute of the object hides a method of its class."""
    kind = type(holder)
    return any(callable(x) and hasattr(kind, name) for name, x in vars(holder).items())


def is_defined_in(function: object, module: ModuleType) -> bool:
    """Whether a function or a method is the module's own, and no replacement."""
    function = getattr(function, "__func__", function)
    return type(function) is FunctionType and function.__globals__ is vars(module)
