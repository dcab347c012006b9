"""A call of one function with one signature, traced to a jaxpr, and its lowering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from xla_launch.frontends.jax import private
from xla_launch.frontends.jax.values.arrays import lazy_class
from xla_launch.frontends.jax.values.dispatches import Dispatch, DispatchTrace, with_nested
from xla_launch.frontends.jax.values.nodes import type_of
from xla_launch.ops import jax_call
from xla_launch.ops.lowering import Lowering
from xla_launch.runtime.policy.sequences import EagerCost


class Unrecordable(Exception):
    """A call has to run as written. Any arguments are a `Reason`, a detail and advice."""


class TracedCall:
    """A function traced for one signature. It is the callee of a `JaxCall` node.

    `function` takes the operands, and returns a tree of arrays. `examples` gives their types.
    """

    def __init__(self, name: str, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        self.name, self.function, self.cost = name, function, EagerCost()
        self.closed, shapes = jax.make_jaxpr(self._checked, return_shape=True)(*examples)
        tree: Any = jax.tree.structure(shapes)
        self.tree = tree
        self.is_single = tree.num_nodes == tree.num_leaves == 1
        self.results = [type_of(aval) for aval in self.closed.out_avals]
        self.types = [result.tensor for result in self.results]
        # If it returns the very arrays that it was given, their positions among the operands.
        self.forwarded: list[int] = []
        # The class of its result, if that is one new array.
        self.single_class = lazy_class(self.results[0]) if self.is_single else None
        self.derivatives: dict[object, Any] = {}
        self.equations = list(with_nested(self.closed.jaxpr.eqns))
        self.primitives = {equation.primitive.name for equation in self.equations}
        self.number = jax_call.register_callee(self)

    def _checked(self, *operands: Any) -> Any:
        with private.set_current_trace(DispatchTrace(private.CURRENT_TRACE.value)):
            result = self.function(*operands)
        if not all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(result)):
            raise Unrecordable
        return result

    def evaluate(self, *operands: Any) -> list[Any]:
        """Evaluate the jaxpr, whatever the weak types of the operands."""
        closed = self.closed
        operands = tuple(map(_retyped, operands, closed.in_avals))
        results = private.eval_jaxpr(closed.jaxpr, closed.consts, *operands)
        return list(map(_retyped, results, closed.out_avals))

    @cached_property
    def run(self) -> Callable[..., list[Any]]:
        """The call outside a cluster, with an executable for each dispatch."""
        is_one_jit = [x.primitive for x in self.closed.jaxpr.eqns] == [private.jit_p]
        return jax.jit(self.evaluate) if is_one_jit else self.evaluate

    @cached_property
    def _dispatches(self) -> list[Dispatch]:
        return list(map(Dispatch, self.closed.jaxpr.eqns))

    def lower(self, xla: Lowering, *operands: Any) -> list[Any]:
        """Emit the call into a cluster. Under exact numerics it gives eager JAX's bits."""
        if xla.one is None:
            return self.evaluate(*operands)
        closed, jaxpr = self.closed, self.closed.jaxpr
        values = dict(zip(jaxpr.constvars, closed.consts, strict=True))
        values.update(zip(jaxpr.invars, operands, strict=True))

        def read(atom: Any) -> Any:
            return _retyped(atom.val if type(atom) is private.Literal else values[atom], atom.aval)

        for dispatch in self._dispatches:
            results = dispatch.lower(xla, list(map(read, dispatch.equation.invars)))
            values.update(zip(dispatch.equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))


def _retyped(x: Any, aval: Any) -> Any:
    """The array or scalar as an array with the weak type of `aval`."""
    if not isinstance(x, jax.Array):
        x = jax.numpy.asarray(x, aval.dtype) if aval.shape else jax.lax.full((), x, aval.dtype)
    return private.with_weak_type(x, aval.weak_type) if isinstance(aval.dtype, np.dtype) else x
