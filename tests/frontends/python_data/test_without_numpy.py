"""Scripts that never import NumPy: when we import it for them, and that they cannot tell."""

import ast
import json
import math
import re
import sys

import pytest

from xla_launch.frontends.numpy.instrument.numpy_import import obstacle
from xla_launch.frontends.numpy.source.numeric_code import only_computes


def test_it_compiles_and_keeps_pythons_numbers(sandbox):
    sandbox.write(
        "script.py",
        """
        import os, warnings

        def warn():
            warnings.warn("shown once")

        def grow(n, x):
            for k in range(70):
                n = 3 * n + k
                x = x ** 2 / (60 - k)
            return n

        warn()
        for start in (0.5, 1e9):
            try:
                grow(1, start)
            except ArithmeticError as error:
                print(repr(error), *map(error.__traceback__.tb_next.tb_frame.f_locals.get, "nxk"))
        warn()
        if not os.fork():
            os._exit(sum(k * k for k in range(3000)) % 7)
        print(os.wait()[1])
        """,
    )
    sandbox.same_when_compiled("script.py")


def test_a_script_that_sets_up_numpy_gets_to_import_it_first(sandbox):
    sandbox.write(
        "script.py",
        """
        import os, sys
        total = 0.0
        for k in range(100):
            total += k * 0.5
        print("numpy" in sys.modules)
        os.environ["OMP_NUM_THREADS"] = "1"
        import numpy
        """,
    )
    sandbox.same_as_python("script.py", flags=("--compile", "always"))


def test_the_default_policy_imports_nothing_for_text(sandbox):
    sandbox.write(
        "script.py",
        """
        import sys, time
        start = time.perf_counter()
        while time.perf_counter() < start + 0.9:
            words = f"a {start + 1}".split()
        print("numpy" in sys.modules)
        """,
    )
    assert sandbox.command("script.py").stdout == "False\n"


@pytest.mark.parametrize(
    ("source", "word"),
    [
        ("def later():\n import settings_of_mine", "settings_of_mine"),
        ("import os\nos.environ['A'] = '1'\nimport tqdm.never_imported", "environment"),
        ("import os\nos.putenv('A', '1')\n__import__('scipy')", "environment"),
    ],
)
def test_what_keeps_us_from_importing_it(source, word, monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    assert word in obstacle([compile(source, "script.py", "exec")])


def recursive(n):
    return n if n < 2 else recursive(n - 1) + recursive(n - 2)


def energy(x):
    return math.sqrt(x * x + 1)


def shout(x):
    return x.upper()


class Spring:
    def force(self, x):
        return -2 * energy(x) * x

    def dump(self):
        return json.dumps([])


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("total += energy(k)", True),
        ("spring.force(k)", True),
        ("spring.dump() * 2", False),
        ("total += recursive(k)", False),
        ("total += shout(k)", False),
        ("total += re.sub(k)", False),
        ("seen.append(k)", False),
    ],
)
def test_what_looks_numeric(statement, expected):
    variables = globals() | {"spring": Spring(), "re": re}
    assert only_computes(ast.parse(statement).body, variables) is expected
