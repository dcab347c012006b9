"""Every private JAX name that the recorder uses. Importing this fails if one has gone."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from jax._src import (
    array,
    config,
    core,
    custom_derivatives,
    dtypes,
    source_info_util,
    traceback_util,
    tree_util,
)
from jax._src.interpreters import partial_eval, pxla
from jax._src.lax import lax
from jax._src.numpy import array_methods
from jax._src.random import prng

ArrayImpl: Any = array.ArrayImpl
KeyArray: Any = prng.PRNGKeyArray
Trace: Any = core.Trace
Tracer: Any = core.Tracer
IndexHelper: Any = array_methods._IndexUpdateHelper
IndexRef: Any = array_methods._IndexUpdateRef
OPERATORS = tuple(array_methods._array_operators)
METHODS = tuple(array_methods._array_methods)

EVAL_TRACE: Any = core.eval_trace
# Each has a `.value` for this thread.
CURRENT_TRACE: Any = core.trace_state_strong_ref
DEBUG_NANS: Any = config.debug_nans
DEBUG_INFS: Any = config.debug_infs

eval_context: Callable[[], Any] = core.eval_context
set_current_trace: Callable[[Any], Any] = core.set_current_trace
eval_jaxpr: Callable[..., list[Any]] = core.eval_jaxpr
subjaxprs: Callable[[Any], Iterator[Any]] = core.subjaxprs
# The values of all settings that affect tracing, as a tuple.
trace_context: Callable[[], tuple[Any, ...]] = config.trace_context
_context_names: Callable[[], Sequence[str]] = config.trace_context_names
_SETTINGS: Mapping[str, Any] = config.config._value_holders
_dce: Callable[..., tuple[Any, list[bool]]] = partial_eval.dce_jaxpr
_maybe_perturbed: Callable[[Any], bool] = custom_derivatives._maybe_perturbed
_convert: Callable[..., Any] = lax._convert_element_type


def _by_name(context: Sequence[Any]) -> dict[str, Any]:
    """A library may have added settings at the end since the context was taken."""
    return dict(zip(_context_names(), context, strict=False))


@contextmanager
def restored(context: Sequence[Any]) -> Iterator[None]:
    """Put this thread under the settings of an earlier `trace_context()`."""
    wanted = _by_name(context) | {"jax_debug_nans": False, "jax_debug_infs": False}
    found = [(_SETTINGS.get(name, getattr(config, name, None)), x) for name, x in wanted.items()]
    before = [
        (setting, setting.swap_local(x)) for setting, x in found if hasattr(setting, "swap_local")
    ]
    try:
        with eval_context():
            yield
    finally:
        for setting, value in before:
            setting.set_local(value)


def is_plain_context(context: Sequence[Any]) -> bool:
    """Whether calls simply run on the default device, with no checks of their values."""
    values = _by_name(context)
    mesh = values.pop("abstract_mesh_context_manager")
    switches = ("default_device", "disable_jit", "debug_key_reuse", "check_static_indices")
    return not (
        (mesh is not None and not mesh.empty)
        or values["axis_env_state"].axis_sizes
        or values["jax_no_execution"]
        or any(values[f"jax_{name}"] for name in switches)
        or any(value for name, value in values.items() if name.endswith("_context_manager"))
        or any(value != "ignore" for name, value in values.items() if "error_checking" in name)
    )


def is_uncommitted(value: Any) -> bool:
    base = value._base_array if type(value) is KeyArray else value
    return type(base) is ArrayImpl and not base._committed and not base.is_deleted()


def with_weak_type(x: Any, weak_type: bool) -> Any:
    return x if core.typeof(x).weak_type == weak_type else _convert(x, x.dtype, weak_type)


def inputs_used_by(jaxpr: Any, output: int) -> list[bool]:
    return _dce(jaxpr, [i == output for i in range(len(jaxpr.outvars))])[1]


def bind_in(trace: Any, primitive: Any, args: Sequence[Any], params: Mapping[str, Any]) -> Any:
    return primitive.bind_with_trace(trace, tuple(args), tuple(map(core.typeof, args)), params)


def register_array_type(kind: type, concrete: Callable[[Any], Any]) -> None:
    """Let JAX's own code take instances of `kind`, which stand for `concrete(instance)`."""

    def shard(values: Sequence[Any], shardings: Any, layouts: Any, copying: Any) -> Any:
        return pxla.shard_args(shardings, layouts, copying, list(map(concrete, values)))

    core.pytype_aval_mappings[kind] = lambda x: x.aval
    dtypes.register_canonicalize_value_handler(kind, concrete)
    pxla.shard_arg_handlers[kind] = shard
    # With this, a call of a jitted function keeps its fast path.
    tree_util.dispatch_registry.register_node(
        kind, lambda x: ((concrete(x),), None), lambda _, children: children[0]
    )
    for messages in (source_info_util, traceback_util):
        messages.register_exclusion(os.path.dirname(__file__))


def register_perturbed_tracer(kind: type) -> None:
    """So that `closure_convert`, and with it `odeint`, passes a gradient on to such tracers."""

    def maybe_perturbed(x: Any) -> bool:
        return type(x) is kind or _maybe_perturbed(x)

    custom_derivatives._maybe_perturbed = maybe_perturbed
