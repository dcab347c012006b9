"""Tracing attribute reads and writes by Python's lookup rules, without running the user's code."""

from __future__ import annotations

import ast
import collections
import io
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace

from xla_launch.frontends.numpy.rules import registry
from xla_launch.frontends.numpy.rules.output import progress_bars, streams
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.frames import Frame, Slot
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_type
from xla_launch.frontends.numpy.symbolic.values import UNBOUND, HostValue, Method, Value, describe
from xla_launch.frontends.numpy.tracer import calls, names
from xla_launch.ownership import is_progress_bar

_PLAIN_LOOKUPS = tuple(cls.__getattribute__ for cls in (object, SimpleNamespace, tuple))
_PLAIN_STORES = (object.__setattr__, SimpleNamespace.__setattr__)
_TupleField = type(vars(collections.namedtuple("Pair", "first"))["first"])


def get(t: Trace, frame: Frame, node: ast.Attribute, holder: Value) -> Value:
    """Trace a read of the attribute `node.attr` of `holder`."""
    names.refuse_mangled(node.attr)
    return paths.distribute(t, lambda option: _lookup(t, frame, node, option), holder)


def put(t: Trace, holder: Value, name: str, value: Value) -> None:
    """Trace `holder.name = value`."""
    names.refuse_mangled(name)
    paths.distribute(t, lambda option: t.store(_writable_slot(t, option, name), value), holder)


def _lookup(t: Trace, frame: Frame, node: ast.Attribute, holder: Value) -> Value:
    """Try a rule, a data descriptor, the instance's dict and then its class, in that order."""
    name = node.attr
    if isinstance(holder, HostValue):
        streams.register_subclass(type(holder.sample))
    if (found := registry.attribute(t, holder, name)) is not None:
        return found
    if not isinstance(holder, HostValue):
        raise unsupported_type(f"`.{name}` of {describe(holder)} is not compiled")
    if type(holder.sample) is ModuleType:
        return paths.require_bound(t, paths.load(t, _dict_slot(t, holder, name)), f"`.{name}`")
    if type(holder.sample) is type and not hasattr(type, name):
        return _bind(t, None, holder.sample, name)
    if is_progress_bar(holder.sample) and (found := progress_bars.method(t, holder, name)):
        return found
    cls = type(holder.sample)
    _require_plain(t, holder, "__getattribute__", _PLAIN_LOOKUPS)
    member = t.heap.class_member(cls, name)
    if isinstance(member, HostValue):
        if type(member.sample) is property:
            getter = t.heap.load(getattr, member, HostValue("fget"))
            return calls.call(t, frame, node, getter, [holder], {})
        if type(member.sample) is MemberDescriptorType:
            slot = t.heap.slot("member", holder, name)
            return paths.require_bound(t, paths.load(t, slot), f"`.{name}`")
        if type(member.sample) is _TupleField:
            return t.heap.load(getattr, holder, HostValue(name))
        _refuse_data_descriptor(member, name)
    own = paths.load(t, _dict_slot(t, holder, name)) if cls.__dictoffset__ else UNBOUND
    return paths.distribute(t, lambda x: _bind(t, holder, cls, name) if x is UNBOUND else x, own)


def special_method(t: Trace, holder: HostValue, name: str) -> Value:
    """Look up a method such as `__call__` on the type alone, as Python does."""
    return _bind(t, holder, type(holder.sample), name)


def _bind(t: Trace, instance: HostValue | None, cls: type, name: str) -> Value:
    """Look up a class attribute, and bind it if it is a method of one of the three usual kinds."""
    member = paths.require_bound(t, t.heap.class_member(cls, name), f"`.{name}`")
    if not isinstance(member, HostValue) or not hasattr(type(member.sample), "__get__"):
        return member
    if type(member.sample) is FunctionType:
        return Method(instance, member) if instance else member
    if type(member.sample) in (staticmethod, classmethod):
        function = t.heap.load(getattr, member, HostValue("__func__"))
        return Method(HostValue(cls), function) if type(member.sample) is classmethod else function
    raise unsupported_type(f"`.{name}` of a value of type {cls.__name__} is not compiled")


def _writable_slot(t: Trace, holder: Value, name: str) -> Slot:
    """Return the slot that an assignment to the attribute writes, or refuse."""
    if not isinstance(holder, HostValue) or _steers_output(holder.sample):
        raise unsupported_type(f"`.{name}` of {describe(holder)} is assigned")
    if type(holder.sample) is not ModuleType:
        _require_plain(t, holder, "__setattr__", _PLAIN_STORES)
    member = t.heap.class_member(type(holder.sample), name)
    if isinstance(member, HostValue):
        if type(member.sample) is MemberDescriptorType and hasattr(holder.sample, "__slots__"):
            return t.heap.slot("member", holder, name)
        _refuse_data_descriptor(member, name)
    if not type(holder.sample).__dictoffset__:
        raise unsupported_type(f"`.{name}` of {describe(holder)} is assigned")
    return _dict_slot(t, holder, name)


def _steers_output(holder: object) -> bool:
    """Whether a replayed effect reads the object, which must then be as it was at the launch."""
    home = holder.__name__ if type(holder) is ModuleType else type(holder).__module__
    return home in ("logging", "sys") or issubclass(type(holder), io.IOBase)


def _require_plain(t: Trace, holder: HostValue, method: str, plain: tuple[object, ...]) -> None:
    """Refuse an object whose class overrides `method`, and guard that it will not."""
    if is_progress_bar(holder.sample):  # Only Python moves it on, after each launch.
        raise unsupported_type("the attributes of a progress bar are not compiled")
    member = t.heap.class_member(type(holder.sample), method)
    if not isinstance(member, HostValue) or t.guards.require_identity(member).sample not in plain:
        raise unsupported_type(f"the attributes of {describe(holder)} are not compiled")


def _refuse_data_descriptor(member: HostValue, name: str) -> None:
    if any(hasattr(type(member.sample), method) for method in ("__set__", "__delete__")):
        raise unsupported_type(f"`.{name}` is a {type(member.sample).__name__}")


def _dict_slot(t: Trace, holder: HostValue, name: str) -> Slot:
    """Return the slot of a name in the object's `__dict__`."""
    read = t.guards.compute if holder.variable is None else t.guards.read
    namespace = read(vars, holder)
    if type(namespace.sample) is not dict:
        raise unsupported_type(f"the attributes of {describe(holder)} are not compiled")
    return t.heap.slot("item", namespace, name)
