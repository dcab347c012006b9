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
    inside = summarize([item_of(node), first.target, *first.ifs, *others])
    is_async = any(clause.is_async for clause in node.generators)
    sees_frame = inside.frame_readers or inside.read & {"super", "__class__"}
    return bool(inside.operations) and not (is_async or sees_frame or inside.has(*_OBSTACLES))


def item_of(node: ComprehensionNode) -> ast.expr:
    """Return the expression for one item, which in a dict is a key with its value."""
    if isinstance(node, ast.DictComp):
        return ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node.key)
    return node.elt
