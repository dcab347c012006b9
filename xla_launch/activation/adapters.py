"""Hands original code objects to libraries that compile or serialise bytecode.

Instrumented code holds live objects, which those libraries can neither type nor pickle.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from xla_launch.activation.eager_jax import EAGER_JAX
from xla_launch.activation.instrumenter import original_code, restore
from xla_launch.activation.tracebacks import hide_frame


def _before(owner: object, name: str, prepare: Callable[[Any], object]) -> None:
    """Make the function `owner.name` pass each argument through `prepare`."""
    setattr(owner, name, _preparing(getattr(owner, name), prepare))


def _preparing(function: Callable[..., Any], prepare: Callable[[Any], object]) -> Any:
    @functools.wraps(function)
    def adapted(*args: Any, **keywords: Any) -> Any:
        try:
            return function(*map(prepare, args), **{k: prepare(v) for k, v in keywords.items()})
        except BaseException as error:
            hide_frame(error)
            raise

    return adapted


def _original(value: object) -> object:
    return original_code(value) if type(value) is CodeType else value


def _restored(value: object) -> object:
    """Compilers read `__code__` again and again, so the function itself gets its original back."""
    function = value.__func__ if type(value) is MethodType else value
    if type(function) is FunctionType:
        restore(function)
    return value


def _numba(module: Any) -> None:
    # Every function that Numba wraps or compiles, helpers included, passes through here.
    _before(module, "get_code_object", _restored)


def _cloudpickle(module: Any) -> None:
    reducers = module.CloudPickler._dispatch_table
    reducers[CodeType] = _preparing(reducers[CodeType], _original)


def _dill(module: Any) -> None:
    save_code = module.save_code
    # dill also lends its savers to the standard library's pickler.
    for pickler in (module.Pickler, module.StockPickler):
        if pickler.dispatch.get(CodeType) is save_code:
            pickler.dispatch[CodeType] = _preparing(save_code, _original)


def _torch(module: Any) -> None:
    def restored_model(model: object) -> object:
        _restored(getattr(type(model), "forward", None))
        return _restored(model)

    _before(module, "compile", restored_model)


def _dynamo_callees(module: Any) -> None:
    _before(module.UserFunctionVariable, "__init__", _restored)


def _jax(module: Any) -> None:
    EAGER_JAX.jax_was_imported()


ADAPTERS = {
    "jax": _jax,
    "numba.core.bytecode": _numba,
    "numba.core.dispatcher": _numba,
    "dill._dill": _dill,
    "torch": _torch,
    "torch._dynamo.variables.functions": _dynamo_callees,
}


def adapter_for(name: str) -> Callable[[Any], None] | None:
    # joblib, Numba and others carry a copy of cloudpickle under their own name.
    if name.rpartition(".")[2] in ("cloudpickle", "cloudpickle_fast"):
        return _cloudpickle
    return ADAPTERS.get(name)


def adapt(name: str, module: ModuleType) -> None:
    if adapter := adapter_for(name):
        # A release that has moved these names, or a namesake, must still import.
        with contextlib.suppress(AttributeError, KeyError):
            adapter(module)


def adapt_loaded_modules() -> None:
    for name, module in list(sys.modules.items()):
        adapt(name, module)
