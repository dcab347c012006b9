"""Applying Numba or `torch.compile` to source that was not written for them.

As a script, it runs another script in that way: python peers.py numba|torch script.py
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def decorator(peer: str) -> Callable[[Any], Any]:
    if peer == "numba":
        import numba

        return numba.njit(cache=True)
    import torch

    return torch.compile


def run_decorated(path: Path, peer: str, name: str) -> dict[str, Any]:
    """The module's globals, with the peer's decorator on each function but `main`."""
    tree = ast.parse(path.read_text())
    functions = [x for x in tree.body if isinstance(x, ast.FunctionDef) and x.name != "main"]
    if not functions:
        raise LookupError("there is no function to decorate")
    for function in functions:
        function.decorator_list.append(ast.copy_location(ast.Name("peer", ast.Load()), function))
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(peer=decorator(peer), __file__=str(path))
    exec(compile(tree, path, "exec"), vars(module))
    return vars(module)


if __name__ == "__main__":
    run_decorated(Path(sys.argv[2]), sys.argv[1], "__main__")
