"""Counts from many threads and processes, and in an application's own registry."""

import pytest

from tests.runtime.conftest import PRELUDE

WORK = """
    import multiprocessing, os
    import numpy as np, xla_launch
    def work(u):
        return np.sqrt(u * 2 + 1) - u
"""


@pytest.mark.slow
def test_eight_threads_count_exactly_under_constant_scraping(sandbox, free_port):
    port = free_port()
    sandbox.write(
        "threads.py",
        PRELUDE,
        f"""
        import http.client, re, threading
        def scrape():
            connection = http.client.HTTPConnection("127.0.0.1", {port})
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
            return int(float(re.search(r'launches_total.device="cpu:0". (.*)', text)[1]))
        u = np.ones(3)
        program = make_program(make_session())
        def launch(times):
            for _ in range(times):
                program(u)
        launch(1)
        seen = [scrape()]
        threads = [threading.Thread(target=launch, args=(10_000,)) for _ in range(8)]
        [thread.start() for thread in threads]
        while any(thread.is_alive() for thread in threads):
            seen.append(scrape())
        print(scrape() - seen[0], seen == sorted(seen), len(set(seen)) > 2)
        """,
    )
    done = sandbox.command("--compile", "never", "--metrics-port", port, "threads.py")
    assert (done.stdout, done.stderr) == ("80000 True True\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_count_for_their_parent_even_when_the_pool_kills_them(sandbox, method):
    sandbox.write(
        "pool.py",
        WORK,
        f"""
        xla_launch.enable(compile="always", metrics_file="run.prom")
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                pool.map(work, [np.ones(3)] * 7)
            print(xla_launch.stats().launches, [k for k in os.environ if "WORKERS" in k])
        """,
    )
    (sandbox.folder / "tmp").mkdir()
    done = sandbox.python("pool.py", TMPDIR=str(sandbox.folder / "tmp"))
    assert (done.stdout, done.stderr) == ("0 []\n", "")
    assert sandbox.total("xla_launch_launches_total") == 7
    assert sandbox.total("xla_launch_compile_duration_seconds_count") >= 1
    assert not list((sandbox.folder / "tmp").iterdir())


def test_the_collector_joins_a_registry_once(sandbox):
    sandbox.write(
        "app.py",
        WORK,
        """
        from prometheus_client import REGISTRY, CollectorRegistry
        own = CollectorRegistry()
        for registry in (None, own, REGISTRY, own):
            xla_launch.enable(compile="always")
            xla_launch.register_collector(registry)
        work(np.ones(3))
        for registry in (REGISTRY, own):
            print(registry.get_sample_value("xla_launch_launches_total", {"device": "cpu:0"}))
        """,
    )
    done = sandbox.python("app.py")
    assert (done.stdout, done.stderr) == ("1\n1\n", "")
