"""Keeps tests apart from the user's settings and cache, and runs scripts in a subprocess."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from xla_launch.genuine import loading

# As the command does, whichever of our modules a test file imports first.
loading.install()
# The verifier runs after every pass, also in the compile server and in the tests' scripts.
VERIFY_VARIABLE = "XLA_LAUNCH_VERIFY_IR"
os.environ[VERIFY_VARIABLE] = "1"


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    for name in list(os.environ):
        if name.startswith("XLA_LAUNCH_") and name != VERIFY_VARIABLE:
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, and subprocesses would inherit that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture
def only_thread(monkeypatch):
    """Hides the test runner's threads, beside which some code is not compiled."""
    alone = SimpleNamespace(_current_frames=lambda: {threading.get_ident(): None})
    monkeypatch.setattr("xla_launch.runtime.process.writers.sys", alone)


class Sandbox:
    """A folder of scripts, and the ways to run them there."""

    def __init__(self, folder):
        self.folder = folder
        # Without bytecode, every subprocess would compile this package again.
        self.env = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": "", "MPLBACKEND": "Agg"}

    def write(self, name, *parts):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(textwrap.dedent(part).lstrip("\n") for part in parts))
        return path

    def python(self, *arguments, stdin="", **env):
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env | env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def command(self, *arguments, **env):
        """`xla-launch ARGUMENTS`."""
        return self.python("-m", "xla_launch", *arguments, **env)

    def same_as_python(self, *program, flags=(), **env):
        """Run both ways, assert that the streams and the status agree, and return our run."""
        plain = self.python(*program, **env)
        ours = self.command("run", *flags, *program, **env)
        assert (ours.stderr, ours.stdout) == (plain.stderr, plain.stdout)
        assert ours.returncode == plain.returncode
        return ours

    def same_when_compiled(self, *program, **env):
        """As `same_as_python` under `--compile always`, and assert that a cluster was launched."""
        flags = ("--compile", "always", "--metrics-file", "run.prom")
        ours = self.same_as_python(*program, flags=flags, **env)
        assert self.total("xla_launch_launches_total") > 0
        return ours

    def total(self, metric, file="run.prom"):
        """The sum of a metric's samples in a metrics file."""
        families = text_string_to_metric_families((self.folder / file).read_text())
        return sum(s.value for family in families for s in family.samples if s.name == metric)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path.resolve())


@pytest.fixture(scope="session")
def program():
    """Finds a system program, or skips the test and says what to install."""

    def find(name, package):
        if path := shutil.which(name):
            return path
        stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        stop(f"{name} is not installed (Debian package {package})")

    return find


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    return find
