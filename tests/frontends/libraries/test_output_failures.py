"""Replayed output on real files, pipes and progress bars, and what happens when a write fails."""

import csv
import gc
import io
import os
import signal
import subprocess
import sys
import weakref

import pytest

from xla_launch.frontends.numpy.dispatch.transaction.muting import Muting
from xla_launch.frontends.numpy.rules.output.streams import write_method_of

FAILURES = """
    import csv, logging, os, sys, traceback
    import numpy as np

    def in_loop(emit, u):
        total = 0.0
        try:
            for i in range(600):
                u *= 1.0001
                print("before", i)
                emit(i, u)
                u += 1e-3
                total += u[0]
                print("after", total)
        except (OSError, ValueError, csv.Error):
            traceback.print_exc(file=sys.stdout)
        print(i, total, u)

    def to_full_disk(i, u):
        table.writerow([i, u[0]])
        for j in range(i % 3):
            full.write(f"{i} {j} {u[1]}\\n")

    def to_broken_pipe(i, u):
        if i > 20:
            print(i, u[0], file=pipe, flush=True)

    def to_ascii(i, u):
        try:
            print(i, "\\N{DEGREE SIGN}" if i % 200 == 7 else "", u[0], file=narrow)
        except UnicodeError:
            u[2] += 1

    def to_closed_file(i, u):
        if i == 30:
            narrow.close()
        narrow.write(f"{i}\\n")

    def unquotable(i, u):
        strict.writerow([i, "a,b" if i == 40 else "a"])

    def in_function(u):
        u *= 1.5
        print("function", u[0])
        u += 1.0
        print(u[0], file=pipe, flush=True)
        u -= 2.0

    table, strict = csv.writer(sys.stdout), csv.writer(sys.stdout, quoting=csv.QUOTE_NONE)
    full, narrow = open("/dev/full", "w", 4096), open("narrow.txt", "w", encoding="ascii")
    reader, writer = os.pipe()
    os.close(reader)
    pipe = open(writer, "w")
    for emit in to_full_disk, to_broken_pipe, to_ascii, to_closed_file, unquotable:
        in_loop(emit, np.ones(3))
    u = np.ones(2)
    try:
        in_function(u)
    except BrokenPipeError:
        traceback.print_exc(file=sys.stdout)
    print(u, open("narrow.txt").read(), [vars(x).keys() for x in (full, pipe, sys.stdout)])
"""


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failed_write_raises_at_its_line_with_the_state_of_its_iteration(sandbox):
    sandbox.write("failures.py", FAILURES)
    output = sandbox.same_when_compiled("failures.py").stdout
    assert output.count("Traceback") == 5 and "No space left" in output
    assert sandbox.total("xla_launch_launches_total") >= 6


def test_a_csv_writer_owns_its_stand_in_and_then_its_method_again():
    file = io.StringIO()
    writer = csv.writer(file)
    write = write_method_of(writer)
    muting = Muting([(write, "a"), (write, "b")], OSError("full"), [writer, writer])
    muting.start()
    (stand_in,) = (weakref.ref(x) for x in gc.get_referents(writer) if hasattr(x, "func"))
    # The writer, the muting's list, its undo step, and the argument.
    references = sys.getrefcount(stand_in())
    assert references == 4
    gc.collect()
    writer.writerow("a")
    with pytest.raises(OSError, match="full"):
        writer.writerow("b")
    muting.stop()
    writer.writerow("c")
    assert file.getvalue() == "c\r\n" and stand_in() is None
    freed = weakref.ref(file)
    del file, writer, write, muting
    assert freed() is None


def test_logging_and_progress_bars_show_the_same(sandbox):
    sandbox.write(
        "bars.py",
        """
        import logging, sys
        import numpy as np
        from tqdm import tqdm, trange

        form = "%(name)s %(filename)s:%(lineno)d %(funcName)s %(message)s"
        logging.basicConfig(level=logging.INFO, format=form, stream=sys.stdout)
        log = logging.getLogger("solver.inner")
        log.addHandler(logging.FileHandler("run.log", "w"))
        look = dict(bar_format="{desc} {n}{postfix}", mininterval=0, miniters=1, file=sys.stdout)
        u = np.ones(4)
        for i in (bar := trange(40, **look)):
            u *= 1.01
            bar.set_description(f"step {i}")
            bar.set_postfix(loss=u[0], note="%.1f" % u[1], refresh=False)
            logging.info("root %d", i)
            if i % 7 == 0:
                tqdm.write(f"seventh {u}")
        with tqdm(total=80, **look) as bar:
            for i in range(40):
                u -= 0.01
                log.warning("%.3f", u[0])
                bar.update(2)
                bar.set_postfix_str(str(i))
                bar.write("line")
        print(bar.n, u, open("run.log").read())
        """,
    )
    sandbox.same_when_compiled("bars.py")
    assert sandbox.total("xla_launch_fallbacks_total") == 0
    assert 2 <= sandbox.total("xla_launch_launches_total") < 20


def test_output_appears_while_the_loop_runs_and_ctrl_c_leaves_it_in_step(sandbox):
    sandbox.write(
        "endless.py",
        """
        import numpy as np
        import xla_launch

        u, count = np.ones(2000), 0
        try:
            while True:
                u = np.sqrt(u + 1.0)
                print(count, flush=True)
                count += 1
        except KeyboardInterrupt:
            print("\\nstopped", count, xla_launch.stats().launches)
        """,
    )
    command = [sys.executable, "-m", "xla_launch", "run", "--compile", "always", "endless.py"]
    with subprocess.Popen(command, cwd=sandbox.folder, stdout=subprocess.PIPE, text=True) as run:
        lines = [run.stdout.readline() for _ in range(30_000)]
        run.send_signal(signal.SIGINT)
        *numbers, _, count, launches = ("".join(lines) + run.stdout.read()).split()
    assert numbers == [*map(str, range(len(numbers)))]
    assert len(numbers) - int(count) in (0, 1) and int(launches) > 1


def test_the_default_policy_collects_a_frequent_print(sandbox):
    sandbox.write(
        "often.py",
        """
        import io
        import numpy as np
        import xla_launch

        def run(steps, period, x=0.5):
            for i in range(steps):
                for _ in range(20):
                    x = 3.7 * x * (1.0 - x)
                if i % period == 0:
                    print(f"{i} {x}", file=out)

        def counts():
            stats = xla_launch.stats()
            return np.array([stats.launches, stats.fallbacks])

        texts, whole_runs = set(), 0
        while whole_runs < 3:
            out, before = io.StringIO(), counts()
            run(20_000, 25)
            launches, fallbacks = counts() - before
            whole_runs += launches and not fallbacks
            texts.add(out.getvalue())
        print(len(texts))
        """,
    )
    result = sandbox.command("run", "--explain", "often.py")
    assert result.stdout == "1\n"
    assert "taken often" in result.stderr and "while it is rare" not in result.stderr


def test_a_file_that_the_script_leaves_open_is_flushed_at_exit(sandbox):
    sandbox.write(
        "unclosed.py",
        """
        import numpy as np
        file, u = open("lines.txt", "w"), np.ones(3)

        def emit(x):
            file.write(f"{x}\\n")

        for i in range(3):
            u = u * 2 + 1
            emit(u[0])
        """,
    )
    sandbox.same_when_compiled("unclosed.py")
    assert (sandbox.folder / "lines.txt").read_text() == "3.0\n7.0\n15.0\n"
