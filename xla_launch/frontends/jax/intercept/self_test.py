"""Checks that JAX's private parts still behave as the recorder assumes. It starts no backend."""

from __future__ import annotations

import inspect

import jax

from xla_launch.frontends.jax import private
from xla_launch.frontends.jax.autodiff.gradients import GradientTrace
from xla_launch.frontends.jax.autodiff.pullbacks import Derivative
from xla_launch.frontends.jax.values.traced_calls import TracedCall


def self_test() -> None:
    """Raise an error that names the first assumption that fails."""
    before = private.trace_context()
    private.is_plain_context(before)
    with jax.enable_x64(not jax.enable_x64.value):
        _require(private.trace_context() != before, "the context shows a change of settings")
        with private.restored(before):
            _require(private.trace_context() == before, "a context can be restored")
    with private.eval_context():
        _require(private.CURRENT_TRACE.value is private.EVAL_TRACE, "the top level is known")

    def second(x: object, y: object) -> object:
        _require(private.CURRENT_TRACE.value is not private.EVAL_TRACE, "a transformation shows")
        return y

    jax.make_jaxpr(second)(1.0, 2)
    negate = TracedCall("negate", jax.jit(lambda x, y: jax.lax.neg(x), inline=True), [1.0, 1.0])
    _require("jit" in negate.primitives, "a jitted function can be kept from being inlined")
    scalar = negate.results[0]
    reached = Derivative(negate, {0: 0, 1: 1}).pullback((scalar, None, scalar)).reached
    _require(reached == [0], "a backward pass keeps its zeros symbolic")

    hooks = {name for name in vars(private.Trace) if name.startswith("process_")}
    _require(hooks <= set(vars(GradientTrace)), "a trace has no hook that we lack")
    for name in ("process_custom_jvp_call", "process_custom_vjp_call"):
        positional = inspect.getfullargspec(getattr(private.Trace, name)).args
        _require(positional[-1] == "tracers", f"{name} takes its tracers last")
    for name in ("_committed", "is_deleted", "delete"):
        _require(hasattr(private.ArrayImpl, name), f"arrays have {name}")
    donor = jax.jit(second, donate_argnums=0)
    _require(private.donates(donor), "a jitted function tells whether it donates")
    _require(private.can_reroute(donor), "a jitted function's cache miss can be replaced")


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise RuntimeError(f"it is no longer true that {what}")
