"""Where private JAX names may appear, and which source an executable depends on."""

import ast
import re
from pathlib import Path

import pytest

import xla_launch
from xla_launch.runtime.cache.executables import COMPILER_FOLDERS

PACKAGE = Path(xla_launch.__file__).parent
MAY_USE_PRIVATE_NAMES = (
    "backend/jax_compat.py",
    "backend/pjrt.py",
    "backend/cpu/calls.py",
    "backend/cpu/client.py",
    "frontends/jax/",
)
PRIVATE_NAME = re.compile(r"(^|[._])jax\.(\w+\.)*_[a-z]|^jaxlib\.\w")


def private_names(source):
    """The private names that the source imports, reads as attributes or holds as strings."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return sorted(filter(PRIVATE_NAME.search, names))


@pytest.mark.parametrize(
    "source",
    [
        "import jax._src.core",
        "from jax import _src",
        "from jaxlib import xla_client",
        "self._jax._src.config",
        "xla.jax.lax._private",
        "sys.modules['jax._src.xla_bridge']",
    ],
)
def test_the_scan_finds_a_private_name(source):
    assert private_names(source)


def test_private_jax_names_stay_in_their_modules():
    # `rglob` does not follow the links to `encapsulate` and `metrics`.
    files = {*PACKAGE.glob("*.py"), *(x for top in PACKAGE.iterdir() for x in top.rglob("*.py"))}
    found = {str(file.relative_to(PACKAGE)): private_names(file.read_text()) for file in files}
    assert found["backend/jax_compat.py"] and "metrics/recorder.py" in found
    assert not {f: x for f, x in found.items() if x and not f.startswith(MAY_USE_PRIVATE_NAMES)}


def test_the_build_key_covers_every_module_that_compiling_imports(sandbox):
    source = """if True:
        import contextlib, importlib, pkgutil, sys
        import jax
        from xla_launch import backend, ops, passes
        for package in (backend, ops, passes):
            for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
                importlib.import_module(module.name)
        device = backend.cpu.client.make_cpu_device(1, contextlib.nullcontext)
        backend.cpu.self_test.run_self_test(jax, device, 1)
        print(*{name.split(".")[1] for name in sys.modules if name.startswith("xla_launch.")})
        """
    done = sandbox.python("-c", source)
    imported = set(done.stdout.split())
    assert done.stderr == "" and "backend" in imported and "runtime" not in imported
    assert imported <= set(COMPILER_FOLDERS)
    assert all((PACKAGE / folder).is_dir() for folder in COMPILER_FOLDERS)
