"""The account shares a run's time out so that it adds up, and says why each part is there."""

import re

import pytest

from xla_launch.metrics.events import ClusterRecord, Reason, Refusal, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.report.document import describe
from xla_launch.report.headline import headline
from xla_launch.report.sampler import Times
from xla_launch.report.stacks import Activity, Line, Stack
from xla_launch.report.text import explain
from xla_launch.settings import Settings

SOURCE = """\
import numpy as np
def relax(u):
    for step in range(1000):
        u[1:] = 0.5 * (u[1:] + u[:-1])
def ticks(n):
    for i in range(n):
        yield i * i
def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)
for case in cases:
    relax(case)
    for i in range(1000):
        plot(i)
    save(case)
a = a @ a
"""


class Run:
    """A recorder and samples that a test fills in."""

    def __init__(self, folder):
        self.folder, self.file = str(folder), str(folder / "model.py")
        (folder / "model.py").write_text(SOURCE)
        self.recorder, self._samples = Recorder(), {}

    def region(self, first, last, kind="loop", **facts):
        region = RegionRecord(kind, self.file, first, last, **facts)
        self.recorder.region(region)
        return region

    def refuse(self, region, line, reason=Reason.UNSUPPORTED_CALL):
        self.recorder.refusal(Refusal(reason, self.file, line, f"obstacle {line}"), region)

    def launch(self, region, seconds, **facts):
        cluster = ClusterRecord("c", "cpu:0", 9, region, **facts)
        self.recorder.cluster(cluster)
        if seconds:
            self.recorder.launch(cluster, 0.0, seconds)

    def spend(self, seconds, *lines, activity=Activity.SCRIPT, callee="", **facts):
        starts = [next((x for x in (8, 5, 2) if x <= line < 10), 1) for line in lines]
        frames = [Line(self.file, x, "f", start) for x, start in zip(lines, starts, strict=True)]
        if callee:
            frames[-1] = frames[-1]._replace(package="scipy", callee=callee)
        stack = Stack(tuple(frames), activity, facts.pop("is_recursive", False))
        self._samples[stack] = Times(seconds, **facts)

    def samples(self, now):
        return self._samples

    def report(self, **settings):
        report = describe(self.recorder.snapshot(), self.folder, False, self, Settings(**settings))
        account, total = report["account"], sum(x.seconds for x in self._samples.values())
        places = sum(x["seconds"] for x in account["places"])
        assert sum(account["parts"].values()) == pytest.approx(total)
        assert places + account["parts"]["compiled"] == pytest.approx(total)
        return report


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


def test_nested_regions_are_counted_once_and_the_parts_add_up(run):
    inner = run.region(3, 4, saved_seconds=8.0, launch_seconds=1.25)
    outer, plotting = run.region(10, 14, plain_seconds=5.0), run.region(12, 13, plain_seconds=3.0)
    run.launch(inner, 1.0)
    run.refuse(outer, 14)
    run.refuse(plotting, 13)
    run.spend(1.0, 11, 3, activity=Activity.EXECUTABLE)
    run.spend(0.35, 11, 3, activity=Activity.LAUNCHING)
    run.spend(0.2, 11, 3, activity=Activity.TRACING)
    run.spend(0.5, 11, 4)
    run.spend(3.0, 13, activity=Activity.LIBRARY, callee="plot")
    run.spend(1.5, 14)
    run.spend(0.4, 1, activity=Activity.IMPORT)
    run.spend(0.6, 15)
    run.spend(0.7, 14, activity=Activity.LIBRARY, callee="save", still=0.7, cpu=0.01)
    lines = explain(run.report()).splitlines()
    assert lines[0] == (
        "xla-launch: 8.25 s in all: 1.25 s compiled (saving 8.00 s), "
        "4.50 s left in refusals (3.00 s at model.py:13, 1.50 s at model.py:14), "
        "0.50 s in other Python code, 1.00 s in libraries (0.40 s importing), 0.70 s waiting, "
        "0.30 s in our overhead"
    )
    assert [(x["line"], x["seconds"]) for x in run.report()["refusals"]] == [
        (14, pytest.approx(5.7)),
        (13, 3.0),
    ]
    start = lines.index("Not compiled")
    assert lines[start + 1 : start + 4] == [
        "  model.py:12-13 loop: 3.00 s as written, 3.00 s of it in `plot` of scipy",
        "    model.py:13 unsupported_call: obstacle 13",
        "      | plot(i)",
    ]


def test_a_refused_loop_whose_time_is_in_compiled_code_needs_no_change(run):
    run.launch(run.region(3, 4), 2.0)
    run.refuse(run.region(10, 14), 14)
    run.spend(2.0, 11, 3, activity=Activity.EXECUTABLE)
    run.spend(0.01, 14)
    text = explain(run.report())
    assert (
        "model.py:10-14 loop: needs no change, since its time is in the loop at model.py:3" in text
    )
    assert "Not compiled" not in text and "advice" not in text


def test_short_launches_do_not_get_the_time_of_the_library_that_calls_them(run):
    run.launch(run.region(2, 4, "function"), 0.5)
    solver = Line(run.file, 15, "<module>", 1, "scipy", "solve_ivp")
    run._samples[Stack((solver, Line(run.file, 3, "relax", 2)), Activity.EXECUTABLE)] = Times(2.0)
    parts = run.report()["account"]["parts"]
    assert (parts["compiled"], parts["libraries"]) == (0.5, 1.5)


def test_a_loop_is_not_said_to_be_left_alone_for_the_moments_between_its_launches(run):
    run.launch(run.region(3, 4), 1.9)
    run.spend(2.0, 15, 3, activity=Activity.EXECUTABLE)
    [place] = run.report()["account"]["places"]
    assert place["detail"].startswith("compiled, but")


def test_side_exits_get_their_share_of_a_compiled_loop(run):
    run.launch(run.region(12, 13), 1.0)
    run.refuse(RegionRecord("side exits of the loop", run.file, 12, 13, plain_seconds=0.75), 13)
    run.spend(1.0, 12, activity=Activity.EXECUTABLE)
    run.spend(1.0, 13)
    assert "model.py:12-13 loop: 0.75 s as written; the rest is compiled" in explain(run.report())


def test_side_exits_are_not_said_to_have_their_time_in_their_own_loop(run):
    run.launch(run.region(12, 13), 1.0)
    run.refuse(RegionRecord("side exits of the loop", run.file, 12, 13, plain_seconds=0.01), 13)
    run.spend(1.0, 12, activity=Activity.EXECUTABLE)
    run.spend(0.01, 13)
    assert "needs no change" not in explain(run.report())


def test_a_refused_loop_that_compiled_as_a_part_of_another_is_not_listed(run):
    run.launch(run.region(10, 14), 1.0)
    run.refuse(run.region(3, 4), 3)
    run.spend(1.0, 10, activity=Activity.EXECUTABLE)
    run.spend(0.5, 11, 4)
    assert not run.report()["refusals"] and "Not compiled" not in explain(run.report())


def test_the_advice_for_a_short_callback_names_the_library_that_calls_it(run):
    run.region(2, 4, "function", plain_seconds=0.001, plain_runs=100)
    solver = Line(run.file, 15, "<module>", 1, "scipy", "solve_ivp")
    run._samples[Stack((solver, Line(run.file, 2, "relax", 2)), Activity.SCRIPT)] = Times(2.0)
    [place] = run.report()["account"]["places"]
    assert "`solve_ivp` of scipy calls it" in place["detail"] and "in place of" in place["advice"]


def test_clusters_that_lost_are_listed_apart_and_an_overruled_verdict_is_not(run):
    region = run.region(3, 4)
    run.refuse(region, 3, Reason.SLOWER)
    run.launch(region, 0.1, lost_to="plain code")
    run.launch(region, 0.2, lost_to="another cluster")
    run.launch(region, 0.0)
    run.launch(region, 2.0)
    _, in_use, dropped = re.split("Compiled\n|Tried and dropped\n", explain(run.report()))
    assert in_use.strip() == "model.py:3-4 loop: 9 ops on cpu:0, 1 launch in 2.00 s, cached"
    assert [line.rpartition(", ")[2] for line in dropped.splitlines()] == [
        "no faster than another cluster",
        "no faster than plain code",
        "never launched",
    ]


@pytest.mark.parametrize(
    ("lines", "facts", "settings", "words"),
    [
        ((15, 4), None, {}, "passed over"),
        ((15, 4), None, {"compile": "never"}, "switched off"),
        ((15, 7), None, {}, "a generator is not compiled by itself"),
        ((15, 2), None, {}, "passed over"),
        ((15, 9), None, {}, "calls itself"),
        ((15, 4), {}, {}, "paused"),
        ((15, 4), {"plain_seconds": 0.001, "plain_runs": 100}, {}, "too short to gain"),
        ((15, 4), {"plain_seconds": 2.0, "plain_runs": 90}, {}, "too few times"),
        ((15, 4), {"stage": "traced"}, {}, "too little of it was left"),
        ((15, 4), {"stage": "compiling"}, {}, "before its compiled code was ready"),
    ],
)
def test_hot_code_that_was_not_refused_has_its_cause_and_advice(run, lines, facts, settings, words):
    if facts is not None:
        run.region(3, 4, **facts)
    run.spend(2.0, *lines, is_recursive=lines[-1] == 9)
    [place] = run.report(**settings)["account"]["places"]
    assert (place["part"], place["line"]) == ("python", lines[-1])
    assert words in place["detail"] and place["advice"]


def test_a_few_long_operations_in_a_loop_are_a_librarys_time(run):
    run.region(3, 4, plain_seconds=2.0, plain_runs=3)
    run.spend(2.0, 15, 4)
    assert run.report()["account"]["parts"]["libraries"] == 2.0


def test_the_printed_parts_add_up_to_the_printed_whole():
    parts = dict.fromkeys(
        ("compiled", "refused", "python", "libraries", "waiting", "overhead"), 0.126
    )
    account = {"parts": parts | {"unmeasured": 0.0}, "places": [], "import_seconds": 0.0}
    text = headline(account | {"is_sampled": True, "saved_seconds": None})
    whole, *rest = (int(x.replace(".", "")) for x in re.findall(r"\d\.\d\d", text))
    assert whole == sum(rest) == 76
