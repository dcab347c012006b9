"""Finding the comprehensions that can be regions, and what becomes of their items.

A generator expression counts if it is the argument of a built-in that uses it up at once.
"""

from __future__ import annotations

import ast
from typing import Literal, NamedTuple

from xla_launch.frontends.numpy.source.syntax import summarize

ComprehensionNode = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# "keyed" items go to a function of the script's, which must see each as soon as it is made.
Use = Literal["kept", "added", "ordered", "hashed", "paired", "any", "all", "keyed"]

_DISPLAYS: dict[type, Use] = {ast.ListComp: "kept", ast.SetComp: "hashed", ast.DictComp: "paired"}
CONSUMERS: dict[str, Use] = {
    "list": "kept", "tuple": "kept", "sum": "added", "fsum": "added", "min": "ordered",
    "max": "ordered", "sorted": "ordered", "set": "hashed", "dict": "paired", "any": "any",
    "all": "all",
}  # fmt: skip
# These would see a hook, or bind a name outside the comprehension.
_OBSTACLES = (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom)


class Collection(NamedTuple):
    """A comprehension, and the use of its items. A generator expression has its `consumer`."""

    node: ComprehensionNode
    use: Use
    consumer: str = ""


def collection_at(node: ast.AST) -> Collection | None:
    """Return the comprehension that this node is or consumes, if it can be a region."""
    found = None
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp):
        found = Collection(node, _DISPLAYS[type(node)])
    elif isinstance(node, ast.Call):
        found = _consumed_by(node)
    return found if found and _computes(found.node) else None


def _consumed_by(call: ast.Call) -> Collection | None:
    match call:
        case ast.Call(
            ast.Name(name) | ast.Attribute(ast.Name("math"), name),
            [ast.GeneratorExp() as generator, *others],
        ) if name in CONSUMERS:
            has_start = name == "sum" and [*map(type, others)] == [ast.Constant]
            if others and not has_start:
                return None
            is_plain = all(x.arg in ("default", "reverse") for x in call.keywords)
            return Collection(generator, CONSUMERS[name] if is_plain else "keyed", name)
    return None


def _computes(node: ComprehensionNode) -> bool:
    """Whether each item takes some work, and nothing in that work could notice a hook."""
    first, *others = node.generators
    parts = [item_of(node), first.target, *first.ifs, *others]
    inside = summarize(parts)
    if inside.has(ast.Lambda, ast.GeneratorExp):
        targets = summarize(clause.target for clause in node.generators).bound
        if any(_may_keep(part, targets) for part in parts):
            return False
    is_async = any(clause.is_async for clause in node.generators)
    sees_frame = inside.frame_readers or inside.read & {"super", "__class__"}
    return bool(inside.operations) and not (is_async or sees_frame or inside.has(*_OBSTACLES))


def _may_keep(code: ast.AST, variables: set[str]) -> bool:
    """Whether a closure over one of the variables may outlive its item, and see a later value."""
    nodes, used_at_once = [*ast.walk(code)], set[ast.AST]()
    for call in nodes:
        if isinstance(call, ast.Call) and (use := CONSUMERS.get(getattr(call.func, "id", ""))):
            used_at_once.update(call.args[:1] if len(call.args) == 1 else [])
            used_at_once.update(
                x.value for x in call.keywords if x.arg == "key" and use == "ordered"
            )
    closures = (x for x in nodes if isinstance(x, ast.Lambda | ast.GeneratorExp))
    read = (x for closure in closures if closure not in used_at_once for x in ast.walk(closure))
    return any(isinstance(x, ast.Name) and x.id in variables for x in read)


def item_of(node: ComprehensionNode) -> ast.expr:
    """Return the expression for one item, which in a dict is a key with its value."""
    if isinstance(node, ast.DictComp):
        return ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node.key)
    return node.elt
