"""Collects the texts that a report can show, from the package's source."""

import ast
import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xla_launch

PACKAGE = Path(xla_launch.__file__).parent
# The functions that make a refusal of one reason, from a detail and advice.
FACTORIES = {
    "unsupported_type": "UNSUPPORTED_TYPE",
    "unsupported_call": "UNSUPPORTED_CALL",
    "unsupported_syntax": "UNSUPPORTED_SYNTAX",
    "varying_shape": "DATA_DEPENDENT_SHAPE",
    "unstable_type": "UNSTABLE_TYPE",
    "too_large": "TOO_LARGE",
    "aliasing": "ALIASING",
    "would_raise": "WOULD_RAISE",
}
# Other calls that take a text, with its position. Any advice follows it.
OTHERS = {"Refusal": 3, "deopt_if": 1, "_drop_specializations": 1, "Cause": 0, "freeze": 1}
UNKNOWN = "{}"


class Message(NamedTuple):
    """The forms that one message can take. `reason` is None unless the source names one."""

    place: str
    reason: str | None
    details: list[str]
    advice: list[str]


@cache
def sources():
    paths = sorted(x for folder in PACKAGE.iterdir() for x in [folder, *folder.rglob("*")])
    found = (x for x in paths if x.suffix == ".py")
    return {str(x.relative_to(PACKAGE)): x.read_text() for x in found}


@cache
def collect():
    """Every message that is written at a call which reports it."""
    may_report = re.compile("|".join([*FACTORIES, *OTHERS, r"Reason\.", "frozen ="])).search
    found = (_message(x, node) for x in sources() if may_report(sources()[x]) for node in _nodes(x))
    return list(filter(None, found))


def our_names():
    """The names of our classes and functions."""
    return set(re.findall(r"(?m)^ *(?:def|class) (?!__)(\w+)", "\n".join(sources().values())))


@cache
def _nodes(module):
    """A module's calls and assignments."""
    nodes = ast.walk(ast.parse(sources()[module]))
    return [node for node in nodes if type(node) in (ast.Call, ast.Assign)]


def _last_name(node):
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _message(module, node):
    if isinstance(node, ast.Assign) and _last_name(node.targets[0]) == "frozen":
        return Message(f"{module}:{node.lineno}", None, _texts(module, node.value), [])
    if not isinstance(node, ast.Call):
        return None
    callee, first = _last_name(node.func), next(iter(node.args), None)
    is_reason = isinstance(first, ast.Attribute) and _last_name(first.value) == "Reason"
    reason = first.attr if is_reason else FACTORIES.get(callee)
    position = OTHERS.get(callee, int(is_reason))
    position = len(node.args) - 1 if callee == "freeze" else position
    position -= any(isinstance(x, ast.Starred) for x in node.args[:position])  # A file and a line.
    if callee in ("refuse_for_error", "get") or not (reason or callee in OTHERS):
        return None
    given = [*node.args[position:], *(x.value for x in node.keywords if x.arg == "advice")]
    if not given:
        return None
    details, advice, *_ = *(_texts(module, x) for x in given), []
    return Message(f"{module}:{node.lineno}", reason, details, advice)


def _texts(module, node, seen=()):
    """The strings that an expression can be, with `{}` for each part that is computed."""
    match node:
        case ast.Constant(str() as text):
            return [text]
        case ast.JoinedStr(parts):
            return ["".join(x.value if isinstance(x, ast.Constant) else UNKNOWN for x in parts)]
        case ast.IfExp(_, then, otherwise):
            return _texts(module, then, seen) + _texts(module, otherwise, seen)
        case ast.Name(name) | ast.Attribute(_, name) if name not in seen:
            is_imported = name.isupper() and name not in _assigned(module)
            homes = (
                [x for x in sources() if f"{name} =" in sources()[x]] if is_imported else [module]
            )
            values = [(home, x) for home in homes for x in _assigned(home).get(name, ())]
            found = [text for home, x in values for text in _texts(home, x, (*seen, name))]
            return found or [UNKNOWN]
    return [UNKNOWN]


@cache
def _assigned(module):
    """What each name is assigned anywhere in a module."""
    values = {}
    for node in _nodes(module):
        for target in node.targets if isinstance(node, ast.Assign) else ():
            is_pairwise = isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple)
            pairs = zip(target.elts, node.value.elts, strict=False) if is_pairwise else ()
            for name, value in pairs or [(target, node.value)]:
                values.setdefault(getattr(name, "id", None), []).append(value)
    return values
