"""The plugin in a project of its own."""

import json
import sys

import pytest

MODEL = """
    import numpy as np
    def relax(u):
        for step in range(20):
            u[1:] = 0.5 * (u[1:] + u[:-1])
            u[0] = np.sqrt(u[1])
"""
TESTS = """
    import numpy as np, pytest
    from model import relax
    @pytest.mark.parametrize("case", ["A/b", "a/B"])
    def test_relax(xla, case):
        with xla.assert_snapshot(), xla.assert_num_compilations(1):
            relax(np.ones(9))
"""


@pytest.mark.slow
def test_a_snapshot_survives_moved_lines_and_catches_a_new_refusal(sandbox):
    def run(*flags):
        return sandbox.python("-m", "pytest", "-q", *flags, PYTHONDONTWRITEBYTECODE="1")

    sandbox.write("model.py", MODEL)
    sandbox.write("test_model.py", TESTS)
    assert run("--xla-update-snapshots", "-n", "2").returncode == 0
    files = list((sandbox.folder / "xla_snapshots" / "test_model").iterdir())
    assert len({file.name.lower() for file in files}) == 2
    files[0].write_bytes(b"\xef\xbb\xbf" + files[0].read_bytes().replace(b"\n", b"\r\n"))
    sandbox.write("model.py", "# A comment.\n\n", MODEL)
    assert run().returncode == 0

    sandbox.write("model.py", MODEL + "            id(step)\n")
    done = run("-x")
    assert done.returncode == 1
    assert "model.py:6 unsupported_call: `id` is not compiled" in done.stdout
    assert "fell out of its cluster: for step in range(20):" in done.stdout
    assert "fell out of its cluster: u[" not in done.stdout


def test_it_imports_nothing_until_it_is_used(sandbox):
    source = """
        import sys
        def test_idle(request):
            assert request.config.pluginmanager.has_plugin("xla_launch")
            ours = {name for name in sys.modules if name.startswith(("xla_launch.", "jax"))}
            assert ours == {"xla_launch.testing", "xla_launch.testing.plugin"}
    """
    sandbox.write("test_idle.py", source)
    done = sandbox.python("-m", "pytest", "-q")
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("core", ["ctrace", "pytrace", "sysmon"])
def test_the_assertions_mean_the_same_under_coverage(sandbox, core):
    if core == "sysmon" and sys.version_info < (3, 12):
        pytest.skip("sys.monitoring came with Python 3.12")
    model = """
        def halve(u):
            return u * 0.5
        def relax(u, is_damped=False):
            for step in range(20):
                u[1:] = halve(u[1:] + u[:-1])
                if is_damped:
                    u *= 0.9
            v = u
            return v
    """
    tests = """
        import numpy as np, pytest
        from model import relax
        def test_relax(xla):
            with xla.assert_no_fallbacks(), xla.assert_num_launches(1):
                relax(np.ones(9))
            with pytest.raises(AssertionError, match="recompiled"), xla.assert_no_recompilations():
                relax(np.ones(9, np.float32))
    """
    sandbox.write("model.py", model)
    sandbox.write("test_model.py", tests)
    done = sandbox.python("-m", "pytest", "--cov=model", "--cov-report=json", COVERAGE_CORE=core)
    assert done.returncode == 0, done.stdout
    report = json.loads((sandbox.folder / "coverage.json").read_text())
    assert report["files"]["model.py"]["missing_lines"] == [7]
