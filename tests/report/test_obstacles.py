"""One report lists all that is in a loop's way, and nothing that only follows from it."""

import ast
import textwrap

import pytest

from tests.frontends.differential import execute, run_both
from xla_launch.frontends.numpy.instrument.rewriter import instrument
from xla_launch.metrics.recorder import Recorder
from xla_launch.report.document import describe
from xla_launch.runtime.session import Session
from xla_launch.settings import Settings

PRELUDE = """\
import contextlib, fractions, json, os, zlib
import numpy as np
x, y, total = np.ones(4), 1.0, 0.0
"""
# Each line that ends in `# !` is an obstacle, and one that ends in `# ?` is so only if it is run.
PROGRAMS = {
    "in a row": """
        for i in range(40):
            x += os.getpid() % 2  # !
            x *= 0.5
            total += zlib.crc32(x)  # !
            x = np.append(x, 1.0)[1:] + os.getuid()  # !
    """,
    "consequences": """
        for i in range(40):
            text = json.dumps(i)  # !
            size = len(text.strip())
            part = x[:size]
            if size > 1:
                total += part.sum()
            total += zlib.crc32(text.encode())  # !
    """,
    "a stand-in": """
        for i in range(40):
            y = os.getpid() * 0.5  # !
            x += y
            x += fractions.Fraction(y).denominator  # !
    """,
    "inside functions": """
        def tag(v):
            code = zlib.crc32(v)  # !
            return code + os.getpid()  # !
        def scale(k):
            half = k / 2
            return half + os.getuid()  # !
        for i in range(40):
            x[0] = scale(tag(x))
    """,
    "inside refused statements": """
        for i in range(40):
            with contextlib.suppress(KeyError):  # !
                x += os.getpid()  # !
            for name in os.listdir(os.sep)[:2]:  # !
                x[0] = zlib.crc32(x)  # !
                if name:
                    continue
            if os.getuid() >= 0:  # !
                x += os.getgid()  # ?
    """,
    "branches and ends": """
        for i in range(40):
            x += os.getpid()  # !
            if i % 16 == 0:
                os.getuid()  # ?
                os.getgid()  # ?
                print(i)
            if x[0] < 0:
                raise ValueError(i)
            if i == 38:
                break
    """,
    "a variable of the loop": """
        for i in range(40):  # !
            total += os.getpid()  # !
            x = np.append(x, i)
    """,
    "what the loop goes over": """
        for i in np.ma.arange(40.0):  # !
            total += os.getpid()  # !
    """,
}


def report_of(source, **settings):
    recorder = Recorder()
    settings = Settings(compile="always", disk_cache=False, min_cluster_size=10**6, **settings)
    session = Session(settings, recorder)
    _, events = execute(instrument(ast.parse(source), "program.py", session))
    session.close()
    assert events["error"] is None
    return describe(recorder.snapshot(), "", with_details=False)


@pytest.mark.parametrize("name", PROGRAMS)
def test_all_obstacles_are_listed_with_their_loop(name):
    source = PRELUDE + textwrap.dedent(PROGRAMS[name])
    lines = dict(enumerate(source.splitlines(), 1))
    start = next(number for number, text in lines.items() if text.startswith("for "))
    report = report_of(source, explain=True)
    [place] = [x for x in report["account"]["places"] if x["region"]["first_line"] == start]
    listed = [report["refusals"][number] for number in place["refusals"]]
    assert {(x["line"], "!" if x["is_on_every_path"] else "?") for x in listed} == {
        (number, text[-1]) for number, text in lines.items() if text.endswith(("# !", "# ?"))
    }


def test_two_obstacles_on_one_line_are_both_listed():
    source = f"{PRELUDE}for i in range(40):\n    x += os.getpid() + zlib.crc32(x)"
    assert [x["detail"] for x in report_of(source, explain=True)["refusals"]] == [
        "`os.getpid` is not compiled",
        "`zlib.crc32` is not compiled",
    ]


def test_looking_for_obstacles_changes_no_result_and_no_count():
    source = PRELUDE + textwrap.dedent(PROGRAMS["consequences"] + PROGRAMS["inside functions"])
    asked, unasked = (run_both(source, explain=x, min_cluster_size=10**6) for x in (True, False))
    assert (asked.fallbacks, asked.refusals) == (unasked.fallbacks, unasked.refusals)
    assert asked.refusals
