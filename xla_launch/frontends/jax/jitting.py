"""The script's own `jax.jit`. A small function joins the recording; any other ends it."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

import jax

from xla_launch.frontends.jax import private
from xla_launch.frontends.jax.arrays import LazyArray
from xla_launch.frontends.jax.calls import Call, Target
from xla_launch.frontends.jax.recording import RECORDING, current_tape, find_call, results_of
from xla_launch.frontends.jax.signatures import Unrecordable
from xla_launch.frontends.jax.tape import LOCAL, flush_all
from xla_launch.ownership import is_within
from xla_launch.runtime.interruptions import hide_our_frames


class Jitted:
    """Stands for a jitted function in every way but its type."""

    __slots__ = ("__dict__", "__weakref__", "_donates", "_jitted", "_target")

    def __init__(self, jitted: Any, donates: bool) -> None:
        self._jitted, self._donates = jitted, donates
        self.__dict__ = jitted.__dict__
        self._renew()

    def _renew(self) -> None:
        jitted = weakref.proxy(self._jitted)  # The tables must not keep its closure alive.

        def call(tree: Any, *leaves: Any) -> Any:
            args, keywords = tree.unflatten(leaves)
            return jitted(*args, **keywords)

        name = getattr(jitted, "__name__", "jit")
        target = Target(name, call, is_jitted=True, is_users=True)
        self._target = None if self._donates else target

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            if self._donates:
                flush_all()  # A pending call may read a buffer that is about to go.
            elif self._target and LOCAL.tape.steps and (found := self._record(args, keywords)):
                return found[0]
            return self._jitted(*args, **keywords)
        except BaseException as error:
            hide_our_frames(error)
            raise

    def _record(self, args: Any, keywords: Any) -> tuple[Any] | None:
        tape = current_tape()
        if not tape or tape.trace is not private.EVAL_TRACE or not self._target:
            return None
        leaves, tree = jax.tree.flatten((args, keywords))
        if not any(type(x) is LazyArray and x._node.array is None for x in leaves):
            return None
        try:
            splitter, call = find_call(tape, self._target, [tree, *leaves], {}, None)
        except Unrecordable:
            return None
        if isinstance(call, Call):
            return (results_of(tape, call, splitter),)
        self._target = None
        return None

    def lower(self, /, *args: Any, **keywords: Any) -> Any:
        return self._jitted.lower(*args, **keywords)

    def trace(self, /, *args: Any, **keywords: Any) -> Any:
        return self._jitted.trace(*args, **keywords)

    def clear_cache(self) -> None:
        flush_all()
        self._renew()
        self._jitted.clear_cache()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._jitted, name)

    def __repr__(self) -> str:
        return repr(self._jitted)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self._jitted,), 0)


def wrapping(original: Callable[..., Any]) -> Callable[..., Any]:
    """Our `jax.jit`."""

    @functools.wraps(original)
    def jit(*args: Any, **options: Any) -> Any:
        try:
            made = original(*[RECORDING.originals.get(id(x), x) for x in args], **options)
        except BaseException as error:
            hide_our_frames(error)
            raise
        if not args:
            return functools.partial(jit, **options)
        given = {name for name, value in options.items() if value is not None and value != ()}
        donates = any(name.startswith("donate") for name in given)
        caller = str(sys._getframe(1).f_globals.get("__name__"))
        is_plain = given <= {"inline"} and not is_within(caller, ("jax", "xla_launch"))
        return Jitted(made, donates) if donates or is_plain else made

    return jit


def flushing_first(original: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that may delete a buffer, or that leaves no later chance to compute."""

    @functools.wraps(original, ("__name__", "__doc__"))
    def flushing(*args: Any, **keywords: Any) -> Any:
        try:
            flush_all()
            return original(*args, **keywords)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return flushing
