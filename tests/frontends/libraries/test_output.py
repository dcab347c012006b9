"""A loop that prints, logs or writes stays whole, and gives the same output in the same order."""

import itertools
import random
import textwrap
from types import SimpleNamespace

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.dispatch.transaction.validation import ReadSet
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy.side_exits import SideExitCosts

SETUP = """
import csv, io, logging, sys
from functools import partial
u = np.linspace(0.0, 1.0, 5)
name, width, total = "heat", 7, 0
"""
LOGGER = """
log = logging.Logger("test", logging.INFO)
log.addHandler(logging.StreamHandler(sys.stdout))
form = "%(levelname)s %(pathname)s:%(lineno)d %(funcName)s %(msg)r %(args)r %(message)s"
log.handlers[0].setFormatter(logging.Formatter(form))
"""


def program(body, before="", after="", steps=12):
    head = f"for i in range({steps}):\n    u *= 1.01\n    x = u.sum()\n    total += float(x)\n"
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{SETUP}{textwrap.dedent(before)}\n{head}{body}\n{textwrap.dedent(after)}"


def stays_whole(source):
    """The loop is one region, which takes no side exit."""
    report = compiled(source)
    assert not report.fallbacks and [kind for kind, _ in report.regions] == ["loop"], report
    return report


def stays_in_python(source, detail):
    report = run_both(source, min_cluster_size=1000)  # The code around it need not be compiled.
    assert any(detail in refusal.detail for refusal in report.refusals), report.refusals


def test_every_option_of_print():
    body = """
        print()
        print(i, x, total, name, None, i > 3, 2j * i, np.float32(x))
        print(i, x, sep=name, end=f" {i}|", flush=True)
        print("a", "b", sep=None, end=None, file=sys.stdout)
        print(*u[:2], (i, [x, (u,)]), [], file=None)
        shout(x)
    """
    stays_whole(program(body, "shout = partial(print, '!', end='!\\n')", "del shout"))


def test_every_way_of_formatting():
    body = """
        print(f"{i:4d} {x:.3e} {total!r:>{width}} {{}} {name!a:*^9} {x=} {i:#x} {x:.{width}f}")
        print("%5d %-8.2f %s %r %%" % (i, x, name, x), "%d" % x, "%s" % u, "%s" % ((i, x),))
        print("{} {:.1%} {n}".format(i, x, n=name), "{1}{0}".format(i, x), format(x, "8.2f"))
        print(str(x) + "/" + repr(x) + "/" + str(u) + repr(u), "=" * i, 2 * name)
        print(", ".join(f"{v:.2f}" for v in u), "|".join(map(str, u)), "".join([name, str(i)]))
        print(" ".join(map("{:.1f}".format, u)), f"{'odd' if i % 2 else x}", f"{f'{i}':>4}")
    """
    stays_whole(program(body))


def test_an_array_shows_as_it_was():
    body = """
        note = f"{u} {grid.T[::2]}"
        print(u, grid[:, 1], u[: i % 4], u[u > 0.5], repr(u[:0]), np.asarray(x), u > 0.5, u.dtype)
        u[1] += 1
        grid += u[:3]
        print(note, u)
    """
    stays_whole(program(body, "grid = np.ones((4, 3), np.float32, order='F')"))


def test_a_field_is_formatted_when_python_formats_it():
    before = """
        def bump():
            u[0] += 1
            return 1
    """
    body = """
        print("%s %s" % (u, bump()), "%s %d" % (u, bump()), "%r " * 2 % ([u], bump()))
        print("%s %s" % (*[u], bump()), "{} {}".format(u, bump()), f"{u} {bump()}", u, bump())
        print(f"{u!s:>{bump()}}")
    """
    stays_whole(program(body.replace('"%r " * 2', '"%9r %a"'), before))
    assert run_both(program(body, before)).launches


def test_a_constant_scalar_follows_the_print_options():
    source = """
        def show(u):
            print(repr(np.float64(1)))
            return u * 2 + u * u
        for legacy in "1.25", False:
            with np.printoptions(legacy=legacy):
                show(np.ones(3))
    """
    assert run_both(source).launches == 2


def test_strings_in_variables_and_lists():
    body = """
        line = f"step {i}"
        line += " at %.2f" % x
        if i % 5 == 1:
            last = line + str(u)
            line = "rare"
        lines.append(line)
        pairs.append((i, f"{u}"))
        u[0] += weights[f"w{1}"]
    """
    stays_whole(program(body, "lines, pairs, weights = [], [], {'w1': 0.5}"))


def test_branches_inner_loops_and_functions_keep_their_order():
    before = """
        def report(tag, value):
            if value > 2.7:
                print(tag, "high")
                return
            print(tag, value)
    """
    body = """
        for j in range(i % 4):
            k = 0
            while k < j:
                print("inner", i, j, k)
                k += 1
            if j == 1:
                continue
            report(j, x)
        if i % 3 == 0:
            print("third")
        elif i % 3 == 1:
            sys.stdout.write(f"second {i}\\n")
        report("end", x)
    """
    stays_whole(program(body, before))


def test_a_function_is_a_region_with_output_too():
    source = """
        def step(u, i):
            v = u * 1.5 + i
            print(f"step {i}: {v.sum():.2f}")
            return v, f"{v}"
        u = np.ones(3)
        for i in iter(range(4)).__next__, None:
            u, text = step(u, 1)
        del i
    """
    assert ("function", 4) in run_both(source).regions


def test_output_keeps_its_place_among_warnings_and_side_exits():
    before = """
        import warnings
        warnings.showwarning = lambda message, *_: print("warned:", message)
    """
    body = """
        print("before", i)
        y = x / np.float64(i - 4)
        if i == 7:
            print(sorted({i}))
        print("after", y)
    """
    report = run_both(program(body, before))
    assert report.launches > 2 and Reason.SIDE_EXIT in report.fallbacks


def test_a_format_that_fails_raises_at_its_iteration_even_if_the_string_is_unused():
    body = """
        print(i)
        unused = "%d" % ys[i]
        unused = ""
    """
    report = run_both(program(body, "ys = np.arange(12.0); ys[9] = np.inf"))
    assert report.launches and report.variables["i"] == 9


def test_a_format_on_the_path_not_taken_is_not_made():
    body = "lines.append('%d' % ys[i] if i != 9 else 'none')"
    report = run_both(program(body, "lines = []; ys = np.arange(12.0); ys[9] = np.nan"))
    assert report.launches and len(report.variables["lines"]) == 12


@pytest.mark.parametrize(
    ("line", "detail"),
    [
        ("y = f'{i + 65:c}'", "only some values"),
        ("y = f'{x:{i}}'", "only at run time"),
        ("y = '%*d' % (i, i)", "a width"),
        ("y = '{0.shape}'.format(u)", "looks inside"),
        ("y = f'{u:.2f}'", "would raise"),
        ("y = sys.stdout.write('a')", "is used"),
        ("write('a')", "called on its object"),
        ("print(Shown())", "is formatted or printed"),
        ("print(endless)", "holds itself"),
        ("print(shown)", "formatted or printed"),
        ("print(i, file=Stream())", "is not compiled"),
        ("print(i, file=stream)", "the stream is a Stream"),
        ("print(i, file=patched)", "replaced a method"),
        ("print(i); sys.stdout = sys.stdout", "is assigned"),
    ],
)
def test_what_could_run_the_scripts_code_or_fail_is_left_to_python(line, detail):
    before = """
        class Shown:
            def __str__(self): return str(total)
        class Stream:
            def write(self, text): print(total, text)
        shown, stream, write, patched = Shown(), Stream(), sys.stdout.write, io.StringIO()
        patched.write = stream.write
        endless = [1]
        endless.append(endless)
    """
    stays_in_python(program(line, before, "del patched, write", steps=3), detail)


def test_a_formatter_for_arrays_is_left_to_python():
    before = "options = np.printoptions(formatter={'all': lambda v: str(i)}); options.__enter__()"
    after = "options.__exit__(None, None, None); del options"
    stays_in_python(program("print(u)", before, after), "set_printoptions")


def test_files_in_memory_and_csv_rows():
    before = (
        "f = io.StringIO(); writer = csv.writer(f, delimiter=';', quoting=csv.QUOTE_NONNUMERIC)"
    )
    body = """
        f.write(f"{i}\\n")
        writer.writerow([i, x, name, None, f"{x:.1f};"])
        writer.writerow(u)
        print(total, file=f)
        f.flush()
    """
    stays_whole(program(body, before, "text = f.getvalue(); del f, writer"))


def test_a_subclass_of_a_text_file_compiles_unless_it_writes_in_its_own_way(only_thread):
    before = """
        class Named(io.TextIOWrapper):
            name = "named"
        class Counting(io.TextIOWrapper):
            def flush(self): print(total)
        f = {}(io.BytesIO())
    """
    body, after = (
        "print(i, file=f, flush=True); f.write(str(x))",
        "f.flush(); y = f.buffer.getvalue(); f.detach(); del f",
    )
    stays_whole(program(body, before.format("Named"), after))
    stays_in_python(program(body, before.format("Counting"), after), "the stream is a Counting")


def test_log_records_name_the_scripts_own_place():
    before = f"""{LOGGER}
def report(value):
    log.warning("inside %s",
                value)
    return (lambda: log.log(25, value))()
"""
    body = """
        log.info("step %d: %.3f %s", i, x, u)
        log.debug("hidden %s", x)
        log.error(f"100% of {i}")
        report(x)
    """
    stays_whole(program(body, before, "del log"))


@pytest.mark.parametrize(
    ("change", "detail"),
    [
        ("log.addFilter(lambda record: i % 2)", "has a filter"),
        ("log.handlers[0].addFilter(lambda record: i % 2)", "has a filter"),
        ("log.handlers[0].formatter.format = lambda record: str(total)", "a formatter"),
        ("log.handlers[0].formatter.converter = lambda _: (i,) * 9", "a formatter"),
        ("log.handlers[0].emit = lambda record: print(total)", "a handler"),
        ("log.addHandler(type('Own', (logging.NullHandler,), {})())", "a handler"),
    ],
)
def test_logging_that_runs_the_scripts_code_is_left_to_python(change, detail):
    before = f"{LOGGER}\n{change}"
    stays_in_python(program("log.info('%d', i)", before, "del log", steps=3), detail)


@pytest.mark.parametrize(
    ("target", "change"),
    [
        ("vars(log)", "target['disabled'] = i % 2 == 0"),
        ("vars(log.handlers[0])", "target['terminator'] = f'{i}|'"),
        ("log.filters", "target.append(callable)"),
        ("log.handlers", "target.append(handler)"),
        ("vars(logging)", "target['raiseExceptions'] = i >= 0"),
    ],
)
def test_a_loop_that_changes_the_logger_it_uses_is_left_to_python(target, change):
    before = f"{LOGGER}\nhandler, target = log.handlers[0], {target}"
    source = program(f"{change}\nlog.info('%d', i)", before, "del log, handler, target", steps=3)
    stays_in_python(source, "changed and used")


def test_a_level_that_is_not_an_int_raises():
    stays_in_python(program("logging.root.log(np.int64(30), 'x')"), "not an `int`")


def test_a_string_can_be_passed_to_a_library():
    stays_whole(program("y = float(a + b) + float(b + a) + float(f'{x:.2f}')", "a, b = '1', '2'"))


def test_with_another_thread_only_a_stream_in_memory_is_compiled(tmp_path):
    before = f"""
        import threading
        stop, file = threading.Event(), open({str(tmp_path / "lines")!r}, "w")
        threading.Thread(target=stop.wait).start()
    """
    after = "stop.set(); file.close(); del stop, file"
    stays_whole(program("print(i, x)", before, after))
    stays_in_python(program("print(i, file=file)", before, after), "other threads")


def test_a_launch_that_fails_validation_prints_nothing(monkeypatch):
    validation, launches = ReadSet.validation, itertools.count()
    monkeypatch.setattr(
        ReadSet, "validation", lambda *given: validation(*given) if next(launches) else [False]
    )
    report = run_both(program("print(i, x)"))
    assert report.fallbacks == {Reason.CONFLICT: 1} and report.launches > 1


def test_a_long_inner_loop_that_prints_runs_in_chunks_of_its_own():
    report = run_both(program("for j in range(20_000):\n    print(j + x)", steps=1))
    assert ("loop", 13) in report.regions and report.launches >= 3


def test_check_prints_once():
    assert run_both(program("print(f'{i} {x}'); line = str(u)"), check=True).launches


def test_a_branch_whose_output_cannot_be_collected_is_still_only_a_side_exit():
    body = """
        if i % 5 == 4:
            print(len(history))
        history.append(x)
    """
    assert ("loop", 9) in run_both(program(body, "history = []")).regions


@pytest.mark.parametrize("seed", range(2))
def test_random_formats(seed):
    draw = random.Random(seed)
    operands = {"d": ["i", "i > 4", "np.int8(i)", "-i * 10**12"], "s": ["name", "str(u[i % 5])"]}
    operands["f"] = ["x", "total", "np.float32(x)", "-x * 1e30", "x if i % 2 else i", "-0.0 * i"]
    fields = []
    for _ in range(24):
        kind = draw.choice("dsf")
        value = draw.choice(operands[kind])
        code = draw.choice({"d": "dxo", "s": "s", "f": "feg"}[kind])
        spec = (
            draw.choice(["", "3", "12"]) + draw.choice(["", ".2"] if kind != "d" else [""]) + code
        )
        forms = [
            f'f"{{({value}):{spec}}}"',
            f'"%{spec}" % ({value},)',
            f'format({value}, "{spec}")',
        ]
        fields.append(draw.choice([*forms, f"repr({value})", value]))
    stays_whole(program(f"print({', '.join(fields)})"))


def test_side_exits_give_way_only_if_they_are_frequent_and_the_branch_is_cheap():
    costs = SimpleNamespace(launch_seconds=100e-6, compile_seconds=0.2)

    def exits_every(gap):
        exits = SideExitCosts(SimpleNamespace(costs=costs, plain_unit_seconds=20e-6))
        for _ in range(2):
            exits.ran(gap, has_exited=True, remaining=1_000_000)
        return exits

    assert not exits_every(10_000).are_frequent
    assert (frequent := exits_every(50)).are_frequent
    assert frequent.outweigh(0.1e-6, are_in_inner_loop=False)
    assert not frequent.outweigh(5e-6, are_in_inner_loop=False)
