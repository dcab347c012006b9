"""Under a limit on virtual memory, scripts run as written."""

import pytest

START = """
    import resource
    import numpy as np
    import xla_launch

    def work():
        u = np.linspace(0, 1, 200) ** 2
        for _ in range(50):
            u[1:-1] += 1e-4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        print(u[100].hex(), xla_launch.stats().launches)

    def limit(kind):
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(kind, (used + (300 << 20),) * 2)
    """


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "words"), [("AS", "ulimit -v"), ("DATA", "ulimit -d")])
@pytest.mark.parametrize("launches_first", [False, True])
def test_nothing_launches_once_there_is_a_limit(sandbox, kind, words, launches_first):
    calls = "work()\n" * launches_first + f"limit(resource.RLIMIT_{kind})\nwork()\n"
    path = sandbox.write("job.py", START.rstrip(" "), calls)
    value = sandbox.python(path).stdout.split()[0]
    done = sandbox.command("--compile", "always", "--explain", path)
    assert done.returncode == 0
    assert set(done.stdout.splitlines()) == {f"{value} {int(launches_first)}"}
    assert words in done.stderr and "job.py:" in done.stderr


def test_a_compilation_under_way_is_dropped(script):
    source = """
        import resource
        program = make_program(make_session())
        program.request()
        resource.setrlimit(resource.RLIMIT_AS, (1 << 40, 1 << 40))
        program.wait()
        print(program.ready, program.error)
        print(make_plan(make_session()).run(x)[0], RECORDER.stats().launches)
        """
    assert script(source) == ["False the address space is limited (ulimit -v)", "[1. 4. 9.] 0"]
