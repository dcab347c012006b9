"""Functions get their hooks when they are first needed, and only as the budget allows."""

import ast
import importlib
import sys
import textwrap
import threading
import warnings
from types import FunctionType
from unittest import mock

import numpy as np
import pytest

from xla_launch.activation.import_hook import HOOK
from xla_launch.activation.instrumenter import Instrumenter, original_code, restore
from xla_launch.frontends.numpy.instrument import deferred
from xla_launch.frontends.numpy.instrument.site import Site
from xla_launch.frontends.numpy.source import fragments, holders
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.policy import cost_model, instrumenting
from xla_launch.runtime.policy.budget import BUDGET, Budget
from xla_launch.settings import Settings

SMOOTH = """
def smooth{0}(u):
    for _ in range(20):
        u[1:] = 0.5 * (u[1:] + u[:-1])
    return u
"""
KERNEL = SMOOTH.format("")
MANY = "".join(map(SMOOTH.format, range(50)))


class Project:
    """Modules that are imported through the hook, with a budget that the test sets."""

    def __init__(self, folder):
        self.folder, self.parsed, self.balance = folder, [], 1.0

    def enable(self, compile):
        HOOK.instrumenter = self.instrumenter = Instrumenter(Settings(compile, disk_cache=False))
        self.instrumenter.session.recorder = self.recorder = Recorder()
        HOOK.install()

    def load(self, *parts, compile="auto"):
        self.enable(compile)
        self.file = self.folder / "lazy_part.py"
        self.file.write_text("".join(map(textwrap.dedent, parts)))
        importlib.invalidate_caches()
        return importlib.import_module("lazy_part")

    @property
    def launches(self):
        return self.recorder.stats().launches


@pytest.fixture
def project(tmp_path, monkeypatch):
    def parse(text):
        project.parsed.append(text)
        return real_parse(text)

    project, real_parse = Project(tmp_path), fragments.parse_quietly
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(HOOK, "instrumenter", None)
    monkeypatch.setattr(fragments, "parse_quietly", parse)
    monkeypatch.setattr(Budget, "balance", property(lambda budget: project.balance))
    monkeypatch.setattr(instrumenting, "SMALL_PACKAGE_SECONDS", 1e9)
    yield project
    sys.modules.pop("lazy_part", None)
    project.instrumenter.session.close()


def sites(function):
    return [constant for constant in function.__code__.co_consts if isinstance(constant, Site)]


def is_original(function):
    return function.__code__ is original_code(function.__code__)


@pytest.mark.parametrize("compile", ["auto", "always"])
def test_an_import_parses_nothing_and_a_call_parses_one_function(project, compile):
    module = project.load(MANY, compile=compile)
    assert project.parsed == []
    spent = BUDGET.spent
    module.smooth7(np.arange(9.0))
    module.smooth7(np.arange(9.0))
    assert [text.count("def ") for text in project.parsed] == [1] and BUDGET.spent > spent
    assert sites(module.smooth7) and not sites(module.smooth8)


@pytest.mark.parametrize("has_prefixes", [True, False])
def test_the_first_call_launches(project, monkeypatch, has_prefixes):
    monkeypatch.setattr(deferred, "prefixes_work", lambda: has_prefixes)
    project.balance = -1.0
    module, plain = project.load(KERNEL, compile="always"), {}
    exec(KERNEL, plain)
    assert module.smooth(np.arange(9.0)).tolist() == plain["smooth"](np.arange(9.0)).tolist()
    assert project.launches


def test_a_first_call_does_not_use_the_scripts_mocks(project):
    module = project.load(KERNEL)
    with mock.patch("os.stat") as stat, mock.patch("os.path.exists") as exists:
        module.smooth(np.arange(9.0))
    assert sites(module.smooth) and not stat.called and not exists.called


def test_a_function_with_too_many_constants_for_a_prefix_gets_its_hooks_at_once(project):
    padding = "".join(f"    x = {n}.5\n" for n in range(300))
    assert sites(project.load(KERNEL.replace("    for", f"{padding}    for")).smooth)


def test_a_few_promising_loops_may_overdraw_an_empty_account(project, monkeypatch):
    monkeypatch.setattr(instrumenting.Allowance, "_overdrawn", 0.0)
    project.balance = -1.0
    module = project.load(KERNEL)
    module.smooth(np.ones(3))
    assert sites(module.smooth)


def test_an_empty_account_puts_instrumenting_off(project, monkeypatch):
    monkeypatch.setattr(instrumenting, "OVERDRAFT_SECONDS", 0.0)
    module = project.load(KERNEL)
    project.balance = -0.001
    module.smooth(np.ones(3))
    assert project.parsed == []
    project.balance = 1.0
    module.smooth(np.ones(3))
    assert sites(module.smooth)


def test_a_function_that_is_too_hot_to_wait_for_the_budget_loses_its_prefix(project, monkeypatch):
    monkeypatch.setattr(cost_model, "BURST_SECONDS", 1e9)
    module = project.load("def line(x): return 2 * x + 1")
    project.balance = -1.0
    assert sum(map(module.line, range(2000))) == 2000**2 and is_original(module.line)


def test_a_package_that_has_cost_much_gets_hooks_only_on_promising_loops(project, monkeypatch):
    monkeypatch.setattr(cost_model, "EVIDENCE_SECONDS", -1.0)
    module = project.load(KERNEL, "def each(items):\n    for item in items: item.clear()")
    project.instrumenter.module("lazy_part").allowance.spent = project.balance
    module.each([])
    module.smooth(np.ones(3))
    assert sites(module.smooth) and not sites(module.each)


def test_in_a_large_package_a_function_without_a_loop_must_be_called_again(project, monkeypatch):
    monkeypatch.setattr(instrumenting, "SMALL_PACKAGE_SECONDS", 0.0)
    monkeypatch.setattr(cost_model, "EVIDENCE_SECONDS", 0.0)
    module = project.load("def line(x): return 2 * x + 1\ndef relay(x): return line(x)")
    assert (module.relay(1), project.parsed, is_original(module.relay)) == (3, [], True)
    assert module.line(2) == 5 and sites(module.line)


@pytest.mark.parametrize(("balance", "is_parsed"), [(1.0, True), (0.021, False)])
def test_the_top_level_is_instrumented_if_that_is_affordable(project, balance, is_parsed):
    project.balance = balance
    project.load("# padding\n" * 5000, KERNEL, "for i in range(3): total = i * i + 1")
    assert bool(project.parsed) == is_parsed


def test_a_loop_at_the_top_level_launches_and_leaves_the_functions_waiting(project):
    loop = "import numpy as np\nu = np.ones(9)\nfor i in range(9): u = np.sqrt(u * 0.5 + i) - 1 / 9"
    module = project.load(KERNEL, loop, compile="always")
    assert project.launches and not sites(module.smooth)


def test_the_scripts_own_loops_get_their_hooks_before_the_account_can_run_dry(project):
    project.enable("auto")
    text, namespace = KERNEL.encode(), {}
    main = project.instrumenter.module("__main__")
    exec(main.load_script(compile(text, "script.py", "exec"), text), namespace)
    assert sites(namespace["smooth"])


def test_a_huge_script_is_not_parsed_and_its_functions_still_get_hooks(project, monkeypatch):
    monkeypatch.setattr(instrumenting, "ADVANCE_SECONDS", 0.0)
    project.enable("auto")
    project.balance, namespace = 0.03, {}
    text = ("# padding\n" * 10000 + MANY + "for i in range(3): pass").encode()
    main = project.instrumenter.module("__main__")
    exec(main.load_script(compile(text, "deleted.py", "exec"), text), namespace)
    assert project.parsed == []
    project.balance = 1.0
    namespace["smooth3"](np.ones(3))
    assert sites(namespace["smooth3"])


def test_methods_and_decorated_functions_are_found_by_name_and_parsed_alone(project, monkeypatch):
    monkeypatch.setattr(holders, "by_scan", None)
    module = project.load(
        '''
        from __future__ import annotations
        import functools, math
        def logged(function):
            return lambda *args: function(*args)
        class Base:
            def value(self): return 1.0
        class Outer:
            class Inner(Base):
                __hidden = 2.0
                def value(self, *, __scale=2):
                    text = """
        at the margin"""
                    return super().value() * self.__hidden + math.sqrt(4) + len(text.split())
                @property
                def size(self): return 2 * self.value() + 1
                @classmethod
                @functools.cache
                def cached(cls, x: Undefined):
                    def inner(y: Undefined): return y * x + 1
                    return inner(2) * 2 + 1
                @staticmethod
                @logged
                def wrapped(
                    x,
                ): return x * x + 1
        ''',
        compile="auto",
    )
    inner = module.Outer.Inner()
    assert (inner.size, inner.cached(3), inner.wrapped(3)) == (15.0, 15, 10)
    assert sites(type(inner).size.fget) and sites(inner.cached.__wrapped__)
    assert not [text for text in project.parsed if "class " in text]
    assert not project.recorder.snapshot().refusals


def test_a_function_that_has_lost_its_name_is_found_too(project):
    module = project.load(KERNEL, "table = [smooth]\ndel smooth")
    module.table[0](np.ones(3))
    assert sites(module.table[0])


def test_a_function_in_a_generator_launches(project):
    inner = textwrap.indent(KERNEL.replace("0.5", "weight"), "    ")
    module = project.load(f"def kernels(weight):{inner}    yield smooth", compile="always")
    assert next(module.kernels(1.0))(np.ones(2)).tolist() == [1.0, 21.0] and project.launches
    assert next(module.kernels(0.5))(np.ones(2)).tolist() == [1.0, 1.0]


def test_a_file_that_was_edited_after_its_import_runs_as_imported(project):
    module = project.load(KERNEL, compile="always")
    project.file.write_text(KERNEL.replace("0.5", "2.5"))
    assert module.smooth(np.ones(3)).tolist() == [1.0] * 3 and is_original(module.smooth)


def test_code_that_the_script_derives_from_a_function_does_what_it_says(project):
    module = project.load("def scale(x): return x * 0.5 + 0.25", compile="always")
    code = module.scale.__code__
    constants = tuple(4.0 if constant == 0.5 else constant for constant in code.co_consts)
    assert FunctionType(code.replace(co_consts=constants), {})(1.0) == 4.25
    assert module.scale(1.0) == 0.75


def test_recursion_goes_as_deep_as_without_us_but_for_a_few_frames(project):
    text = """
        def depth(n):
            try:
                return depth(n * 1 + 1)
            except RecursionError:
                return n
        """
    plain = {}
    exec(textwrap.dedent(text), plain)
    assert plain["depth"](0) - project.load(text).depth(0) in (0, 1)


def test_a_first_call_near_the_recursion_limit_runs_as_written(project):
    module = project.load(MANY)

    def descend(results):
        try:
            descend(results)
        except RecursionError:
            if len(results) < 49:
                results.append(getattr(module, f"smooth{len(results)}")(np.ones(2)))
                raise

    descend(results := [])
    assert [result.tolist() for result in results] == [[1.0, 1.0]] * 49


@pytest.mark.slow
def test_threads_may_make_the_first_call_together(project):
    module, barrier, results = project.load(MANY), threading.Barrier(4), []

    def work():
        for index in range(50):
            barrier.wait(30)
            results.append(getattr(module, f"smooth{index}")(np.ones(2)).tolist())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for method in ("start", "join"):
        for thread in threads:
            getattr(thread, method)()
    assert results == [[1.0, 1.0]] * 200


def test_a_signal_handlers_exception_reaches_the_script(project, monkeypatch):
    module = project.load(KERNEL, "def handler(*args): raise TimeoutError")
    monkeypatch.setattr(fragments, "parse_quietly", module.handler)
    with pytest.raises(TimeoutError) as raised:
        module.smooth(np.ones(2))
    assert [entry.name for entry in raised.traceback[1:]] == ["handler"]


def test_instrumenting_does_not_make_python_repeat_a_warning(project):
    module = project.load(KERNEL)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for _ in range(2):
            warnings.warn("once", stacklevel=1)
            module.smooth(np.ones(2))
    assert len(caught) == 1 and sites(module.smooth)


def test_a_profiler_sees_one_call_and_one_return(project):
    module, events = project.load(KERNEL), []
    sys.setprofile(lambda frame, event, _: events.append((frame.f_code.co_name, event)))
    try:
        module.smooth(np.ones(2))
    finally:
        sys.setprofile(None)
    assert [event for name, event in events if name == "smooth" and "_" not in event] == [
        "call",
        "return",
    ]


def test_a_loop_that_must_call_the_standard_library_gets_no_hook(project):
    module = project.load(
        """
        import json
        def encode(x):
            return json.dumps(x)
        def repeat(n):
            while n:
                n -= len(encode(1))
        """
    )
    module.repeat(3)
    assert is_original(module.repeat)


def test_an_import_of_jax_in_a_function_is_noticed_before_it_runs(project):
    project.load("def later():\n    import jax.numpy")
    assert project.instrumenter.session.user_imports_jax


def set_hooks(function_sites, on):
    for site in function_sites:
        site.switch(on=on)


def test_a_function_runs_its_original_code_while_all_its_sites_are_off(project, monkeypatch):
    monkeypatch.setattr(holders, "by_scan", None)
    smooth = project.load(KERNEL).smooth
    smooth(np.ones(2))
    hooked, (first, second) = id(smooth.__code__), sites(smooth)
    set_hooks([first], False)
    assert id(smooth.__code__) == hooked
    set_hooks([second], False)
    assert is_original(smooth)
    set_hooks([first], True)
    assert id(smooth.__code__) == hooked


@pytest.mark.parametrize("change", [restore, lambda f: setattr(f, "__code__", ast.walk.__code__)])
@pytest.mark.filterwarnings("ignore:Assigning a code object")
def test_resuming_leaves_alone_a_function_that_was_given_other_code(project, change):
    smooth = project.load(KERNEL).smooth
    smooth(np.ones(2))
    set_hooks(all_sites := sites(smooth), False)
    change(smooth)
    set_hooks(all_sites, True)
    assert not sites(smooth)


def test_an_inner_function_is_switched_by_itself_after_one_search(project, monkeypatch):
    scans, scan = [], holders.by_scan
    monkeypatch.setattr(holders, "by_scan", lambda code: scans.append(id(code)) or scan(code))
    module = project.load(
        "def outer(a):\n def inner(x): return a * x + 1\n a = a * a + 1\n return inner"
    )
    module.outer(1)
    set_hooks(sites(module.outer), False)
    inner = module.outer(2)
    inner_sites = sites(inner)
    assert inner_sites and not sites(module.outer)
    for on in (False, True, False):
        set_hooks(inner_sites, on)
        assert (is_original(inner), inner(1)) == (not on, 6)
    assert len(scans) == 1


def test_a_launch_stays_valid_while_its_callee_changes_between_its_codes(project):
    module = project.load(
        """
        def step(u): return 0.5 * u + 1.0
        def run(u):
            for _ in range(20):
                u = step(u)
            return u
        """,
        compile="always",
    )
    changes = [lambda: module.step(1.0), lambda: set_hooks(sites(module.step), False)]
    module.run(np.ones(3))
    (site,) = [site for site in sites(module.run) if site.policy.traces]
    for change in changes:
        change()
        launches = project.launches
        module.run(np.ones(3))
        assert project.launches > launches and site.policy.traces == 1


def test_the_scripts_code_may_run_in_the_midst_of_instrumenting(project, monkeypatch):
    module, parse = project.load(KERNEL), fragments.parse_quietly
    monkeypatch.setattr(
        fragments, "parse_quietly", lambda text: [module.smooth(np.ones(2)), parse(text)][1]
    )
    module.smooth(np.ones(2))
    assert sites(module.smooth) and len(project.parsed) == 1


@pytest.mark.parametrize("compile", ["auto", "always"])
def test_a_function_whose_code_the_script_keeps_goes_on_running_that_code(project, compile):
    registry = """
        import sys
        def spy(u):
            for _ in range(3):
                u = u * 0.5 + 1
            return NAMES.get(sys._getframe().f_code)
        NAMES = {smooth.__code__: "smooth", spy.__code__: "spy"}
    """
    module = project.load(KERNEL, SMOOTH.format("_too"), registry, compile=compile)
    for _ in range(3):
        module.smooth(np.ones(3))
        module.smooth_too(np.ones(3))
    assert (module.NAMES[module.smooth.__code__], module.spy(1.0)) == ("smooth", "spy")
    assert sites(module.smooth_too)


def test_hooked_code_that_the_script_keeps_is_not_swapped(project):
    module = project.load(KERNEL)
    module.smooth(np.ones(3))
    for is_kept in (False, True):
        hooked, all_sites = id(module.smooth.__code__), sites(module.smooth)
        kept = [module.smooth.__code__] * is_kept
        for site in all_sites:
            site.switch(on=False)
        assert (id(module.smooth.__code__) == hooked) == bool(kept)
        for site in all_sites:
            site.switch(on=True)
