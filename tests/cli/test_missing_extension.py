"""A checkout whose C extension was not built, or does not load, runs scripts as written."""

import shutil
from pathlib import Path

import pytest

import xla_launch

SCRIPT = """
    import numpy as np
    import xla_launch
    xla_launch.enable(compile="always")

    @xla_launch.autocluster(exclude_ops=["Exp"])
    def relax(x):
        for _ in range(50):
            x = np.tanh(x) + 1
        return x

    print(relax(np.ones(3)).shape, xla_launch.stats().launches)
    """


@pytest.mark.parametrize("is_there", [False, True], ids=["missing", "unloadable"])
def test_one_warning_and_plain_python(sandbox, is_there):
    package = sandbox.folder / "checkout/xla_launch"
    shutil.copytree(
        Path(xla_launch.__file__).parent, package, ignore=shutil.ignore_patterns("*.so")
    )
    if is_there:
        (package / "native/_calls.abi3.so").write_text("not a library")
    path, env = sandbox.write("job.py", SCRIPT), {"PYTHONPATH": str(package.parent)}
    for done in (sandbox.python(path, **env), sandbox.command("--compile", "always", path, **env)):
        assert (done.stdout, done.returncode) == ("(3,) 0\n", 0)
        (warning,) = done.stderr.splitlines()
        assert "running uncompiled" in warning and "python hatch_build.py" in warning
