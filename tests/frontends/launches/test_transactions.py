"""A launch loses no write of a signal handler, a thread or another process."""

import gc
import signal
import threading
import traceback

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.launches import contention
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy.hook_overhead import HookPolicy
from xla_launch.runtime.specialized_plan import SpecializedPlan


# Together these seeds have every addition, every shape of loop and every pause of the thread.
@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [8, 16])
def test_random_programs_lose_no_write_of_a_timer_or_a_thread(first_seed):
    counts = [contention.check(seed) for seed in range(first_seed, first_seed + 8)]
    launches, conflicts = map(sum, zip(*counts, strict=True))
    assert launches > conflicts > 0


@pytest.fixture(params=["signal", "thread"])
def interfere(request, monkeypatch):
    """Gives programs `during_launch(action)`.

    Compiled, the action runs after the first launch has computed and before it commits. As written,
    it runs at once. The two must agree, as no iteration comes before it either way.
    """
    pending, launch, stop = [], SpecializedPlan.__call__, threading.Event()
    handler = signal.signal(signal.SIGUSR1, lambda *_: pending.pop()())
    idler = threading.Thread(target=stop.wait)
    if request.param == "thread":
        idler.start()

    def interrupted(*arguments):
        results = launch(*arguments)
        if pending and request.param == "signal":
            signal.raise_signal(signal.SIGUSR1)
        elif pending:
            (thread := threading.Thread(target=pending.pop())).start()
            thread.join()
        return results

    runs = iter([lambda action: action(), pending.append])
    monkeypatch.setattr(SpecializedPlan, "__call__", interrupted)
    monkeypatch.setattr("builtins.during_launch", lambda action: next(runs)(action), raising=False)
    yield
    stop.set()
    signal.signal(signal.SIGUSR1, handler)
    assert not pending


@pytest.mark.parametrize(
    ("setup", "action", "statement"),
    [
        ("x = True", "x = False", "x = x or bool(u[0] < 0)"),
        ("x = 0", "x += 100", "x += 1"),
        ("x = 2.0", "x = 3.0", "u[1] = x"),
        ("x = 2.0", "del x", "u[1] = x"),
        ("x = np.ones(3)", "x = np.zeros(3)", "x += u[0]"),
        ("x = np.ones(3)", "x[2] = 7", "x[0] += x[2]"),
        ("x = np.ones(3)", "x[2] = 7", "u[1] += x[2]"),
        ("x = np.ones((40, 30))[::2].T", "x[3] = 7", "x += i"),
        ("x = np.array(1.0)", "x[...] = 7", "x += i"),
        ("x = [1.0, 2.0]", "x[0] = 5.0", "x[1] += x[0]"),
        ("x = [1.0, 2.0]", "x.clear()", "x[1] = u[0]"),
        ("x = [1.0]", "x.append(5.0)", "x.append(x[-1] * 0.5)"),
        ("x = [0.5] * 100", "x[3] = 9.0", "u[1] += x[i]"),
        ("x = {'a': 1}", "x['a'] = 10", "x['a'] += i"),
        ("class x: rate = 0.5", "x.rate = 2.0", "u[1] += x.rate"),
        ("x = np.random.default_rng(0)", "x.random()", "u[1] += x.random()"),
        ("x = np.random.RandomState(0)", "x.randn()", "u[1] += x.randn()"),
    ],
)
def test_a_launch_whose_data_changed_meanwhile_is_dropped(interfere, setup, action, statement):
    report = run_both(
        f"{setup}\nu = np.ones(4)\ndef act():\n    global x\n    {action}\nduring_launch(act)\n"
        f"for i in range(50):\n    u[2:] = u[2:] * 0.5 + i\n    {statement}"
    )
    assert report.launches and report.fallbacks[Reason.CONFLICT] == 1


def test_a_function_whose_data_changed_meanwhile_runs_as_written(interfere):
    report = run_both(
        """
        def make():
            calls = 0
            def step(u):
                nonlocal calls
                calls += 1
                return u * 0.5 + calls
            def reset():
                nonlocal calls
                calls = 100
            return step, reset
        step, reset = make()
        during_launch(reset)
        first, second = step(np.ones(3)), step(np.ones(3))
        """
    )
    assert report.launches == 2 and report.fallbacks[Reason.CONFLICT] == 1


def test_items_that_another_took_from_the_loops_iterator_are_not_used_twice(interfere):
    report = run_both(
        """
        tasks, taken, u = iter(range(60)), [], np.zeros(3)
        during_launch(lambda: taken.append(next(tasks)))
        for task in tasks:
            u = u * 0.5 + task
        """
    )
    assert report.fallbacks[Reason.CONFLICT] == 1


def test_a_write_elsewhere_is_no_conflict(interfere):
    report = compiled(
        """
        u, log, other = np.ones(600), [], np.zeros(3)
        during_launch(lambda: (log.append(-1), other.fill(2)))
        for i in range(50):
            u[100:400] = u[100:400] * 0.5 + i
            log.append(i)
        """
    )
    assert not report.fallbacks


def test_a_number_that_the_launch_did_not_assign_stays_the_same_object():
    report = compiled(
        """
        best, u = math.inf, np.ones(3)
        for i in range(50):
            u = u * 0.5 + 1
            if u[0] > best:
                best = float(u[0])
        is_untouched = best is math.inf
        """
    )
    assert report.variables["is_untouched"]


@pytest.mark.parametrize(
    ("memory", "is_written"),
    [
        ("mmap.mmap(-1, 64)", False),
        ("multiprocessing.RawArray('d', 8)", False),
        ("bytearray(64)", True),
    ],
)
def test_memory_that_another_process_may_share_is_read_but_never_written(memory, is_written):
    setup = f"import mmap, multiprocessing\nshared = np.frombuffer({memory})[1:]\n"
    compiled(setup + "u = np.ones(7)\nfor i in range(50):\n    u = u * 0.5 + shared")
    report = run_both(setup + "for i in range(50):\n    shared[i % 7] += 0.5 * i")
    assert bool(report.launches) == is_written
    assert (Reason.ALIASING in report.reasons()) != is_written


def test_threads_that_share_a_generator_never_get_the_same_number(sandbox):
    sandbox.write(
        "script.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        rng = np.random.default_rng(0)
        def sample(out):
            for i in range(len(out)):
                out[i] = rng.random() * 2.0 - 1.0
            return out
        sample(np.zeros(50_000))
        with ThreadPoolExecutor(4) as pool:
            drawn = np.concatenate([*pool.map(sample, [np.zeros(50_000) for _ in range(4)])])
        print(np.sort(drawn)[::5000], np.unique(drawn).size, rng.random())
        """,
    )
    sandbox.same_when_compiled("script.py")


@pytest.mark.parametrize(
    "generator", ["default_rng(0)", "Generator(np.random.PCG64DXSM(0))", "RandomState(0)"]
)
def test_no_handler_runs_inside_a_commit(generator):
    """A callback of the collector, such as JAX's, is one of the places where it could."""
    threshold, handler = gc.get_threshold(), signal.getsignal(signal.SIGALRM)
    callbacks = gc.callbacks[:]
    try:
        report = run_both(
            f"""
            import gc, signal
            rng, u, total, ticks = np.random.{generator}, np.zeros(100_000), 0, []
            def tick(*_):
                global total
                total += 1
                ticks.append(1)
            def step(_):
                global total
                u[:] = u * 0.5 + rng.random()
                total += 1
            step(0)
            gc.callbacks.append(lambda *_: None)
            gc.set_threshold(1, 1 << 30)
            signal.signal(signal.SIGALRM, tick)
            signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
            list(map(step, range(200)))
            signal.setitimer(signal.ITIMER_REAL, 0)
            gc.set_threshold(*{threshold})
            total, ticks = total - len(ticks), None
            """
        )
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        gc.set_threshold(*threshold)
        gc.callbacks[:] = callbacks
    assert report.launches


@pytest.mark.parametrize("items", ["range(60)", "map(int, range(60))"])
@pytest.mark.parametrize("jump", ["break", "return", "raise KeyError"])
def test_what_a_handler_raises_while_a_loop_is_left_reaches_the_script(monkeypatch, items, jump):
    armed, raised, visited = [], [], HookPolicy.visited

    def expire(*_):
        raised.append(TimeoutError())
        raise raised[-1]

    def interrupted(*arguments):
        if armed:
            signal.raise_signal(armed.pop())
        visited(*arguments)

    actions = iter([signal.raise_signal, armed.append])
    monkeypatch.setattr(HookPolicy, "visited", interrupted)
    monkeypatch.setattr("builtins.send", lambda number: next(actions)(number), raising=False)
    handler = signal.signal(signal.SIGUSR1, expire)
    try:
        report = run_both(
            f"""
            u, caught = np.ones(4), 0
            for i in range(50):
                u = u * 0.5 + i
            def search():
                for j in range(2):
                    for k in {items}:
                        if str(k) == "40":
                            send({signal.SIGUSR1:d})
                            {jump}
            try:
                try:
                    search()
                finally:
                    str(u)
            except TimeoutError:
                caught += 1
            """
        )
    finally:
        signal.signal(signal.SIGUSR1, handler)
    assert report.launches and report.variables["caught"] == 1 and len(raised) == 2
    assert "GeneratorExit" not in "".join(traceback.format_exception(raised[1]))
    assert traceback.extract_tb(raised[1].__traceback__)[-1].name == "expire"


def test_a_commit_keeps_no_array_alive():
    report = run_both(
        """
        import weakref
        def fill():
            a = np.zeros(100)
            alive = weakref.ref(a)
            for i in range(100):
                a[i] = i * 2.0 + a[i] * 0.5
            del a
            return alive() is None
        is_freed = fill()
        """
    )
    assert report.launches


@pytest.mark.slow
def test_what_an_installed_packages_handler_raises_reaches_the_script(sandbox):
    sandbox.write(
        "site-packages/time_limit.py",
        """
        import functools, signal
        def plain(number, frame):
            del number, frame
            raise TimeoutError
        def uninstalled(*arguments):
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            raise ValueError
        class Limit:
            def __call__(self, *_):
                del _
                raise KeyError
        HANDLERS = [plain, uninstalled, functools.partial(Limit())]
        """,
    )
    sandbox.write(
        "script.py",
        """
        import signal, sys
        import numpy as np
        sys.path.append("site-packages")
        from time_limit import HANDLERS
        u, caught = np.linspace(0, 1, 200), 0
        for attempt in range(120):
            try:
                signal.signal(signal.SIGALRM, HANDLERS[attempt % 3])
                signal.setitimer(signal.ITIMER_REAL, 0.001 * (1 + attempt % 10))
                while u[100] < 10:
                    u[1:-1] += 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])
            except (TimeoutError, ValueError, KeyError):
                caught += 1
            if attempt == 60:
                for i in range(100):
                    u[1:] = 0.5 * (u[1:] + u[:-1])
        print(caught)
        """,
    )
    assert sandbox.same_when_compiled("script.py").stdout == "120\n"


def test_a_sentinel_that_passes_through_a_branch_or_a_loop_stays_itself():
    report = compiled(
        """
        FAR, NOWHERE = float("inf"), (-1, -1)
        def search(a, limit):
            best, where = FAR, NOWHERE
            for i in range(len(a)):
                if a[i] * 2 < limit:
                    best, where = float(a[i]), (i, i)
            return best, where
        def pick(a):
            return np.nan if a.sum() * 2 + 1 > 0 else float(a[0])
        a, out = np.arange(50.0), []
        for i in range(50):
            out.append(np.nan if a[i] * 2 > 3 else float(a[i]))
        (best, where), (found, place) = search(a, -5.0), search(a, 5.0)
        answers = best is FAR, where is NOWHERE, found is FAR, place is NOWHERE
        more = pick(a) is np.nan, out.count(np.nan)
        """
    )
    assert report.variables["more"] == (True, 48)


@pytest.mark.parametrize(
    ("value", "noun"),
    [("range(i)", "an iterable"), ("slice(i)", "a slice")],
)
def test_a_refusal_names_a_value_in_the_users_terms(value, noun):
    report = run_both(
        f"""
        a, out = np.arange(50.0), []
        for i in range(50):
            a = a * 0.5 + np.sqrt(a + 1)
            out.append({value})
        """
    )
    assert [refusal.detail for refusal in report.refusals] == [f"{noun} is appended to a list"]
