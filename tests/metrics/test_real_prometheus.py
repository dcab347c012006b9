"""The shipped configuration, against Prometheus itself."""

import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from xla_launch.configuration import load_settings

CONFIGS = Path(__file__).parents[2] / "configs"
# It compiles, hits, misses, evicts and falls back, for as long as it runs.
BUSY = """
    import itertools, time
    import numpy as np
    def work(u):
        for step in range(20):
            u[1:] = 0.5 * (u[1:] + u[:-1])
            if step == 9:
                time.sleep(0.01)
    def leak(u):
        return 1 / (u * 2 - u - u + 3 * (u[0] > 1))
    with np.errstate(divide="call", call=lambda *_: None):
        for n in itertools.count():
            work(np.ones(9 + n % 2))
            leak(np.ones(3))
"""


@pytest.mark.parametrize(
    "command",
    ["check config prometheus.yml", "test rules alerts_test.yml"],
    ids=["config", "rules"],
)
def test_promtool_accepts_the_configuration(program, command):
    done = subprocess.run(
        [program("promtool", "prometheus"), *command.split()],
        cwd=CONFIGS / "prometheus",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_metrics(program, sandbox):
    sandbox.write("empty.py", "")
    sandbox.command("--metrics-file", "run.prom", "empty.py")
    text = (sandbox.folder / "run.prom").read_text()
    command = [program("promtool", "prometheus"), "check", "metrics"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr, "xla_launch_launches_total" in text) == (0, "", True)


def test_the_settings_for_monitoring_serve_the_scraped_port():
    settings = load_settings({"config": CONFIGS / "monitored.toml"})
    target = f"{settings.metrics_host}:{settings.metrics_port}"
    assert target in (CONFIGS / "prometheus" / "prometheus.yml").read_text()


@pytest.fixture
def ask(program, sandbox, free_port):
    """Asks a real server that scrapes a running script."""
    server, scraped, port = program("prometheus", "prometheus"), free_port(), free_port()
    config = (CONFIGS / "prometheus" / "prometheus.yml").read_text()
    sandbox.write("prometheus.yml", config.replace("9464", str(scraped)).replace("5s", "250ms"))
    alerts = (CONFIGS / "prometheus" / "alerts.yml").read_text()
    # A baseline needs minutes of history, and here gets seconds.
    sandbox.write("alerts.yml", alerts.replace("offset 5m", "offset 1s").replace(":1m]", ":1s]"))
    sandbox.write("busy.py", BUSY)
    sandbox.write("small.toml", "memory-cache-entries = 1\ndisk-cache-bytes = 1")
    ours = f"-m xla_launch --compile always --config small.toml --metrics-port {scraped} busy.py"
    commands = (
        [sys.executable, *ours.split()],
        [server, "--config.file=prometheus.yml", "--storage.tsdb.path=data"],
    )
    commands[1].append(f"--web.listen-address=127.0.0.1:{port}")
    running = [subprocess.Popen(c, cwd=sandbox.folder, stderr=subprocess.DEVNULL) for c in commands]

    def ask(path, **parameters):
        url = f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}"
        with build_opener(ProxyHandler({})).open(url, timeout=30) as response:
            return json.load(response)["data"]

    yield ask
    for process in running:
        process.kill()
        process.wait()


@pytest.mark.slow
def test_every_dashboard_and_alert_query_finds_data(ask):
    panels = json.loads((CONFIGS / "grafana" / "dashboard.json").read_text())["panels"]
    waiting = [
        target["expr"].replace("$instance", ".*").replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    rules, deadline = [], time.monotonic() + 90

    def finds_data(query):
        return any(found["value"][1] != "NaN" for found in ask("query", query=query)["result"])

    while (waiting or not rules) and time.monotonic() < deadline:
        time.sleep(0.25)
        try:
            if not rules and (groups := ask("rules")["groups"]):
                rules = groups[0]["rules"]
                # With `bool`, a comparison has a result whichever way it comes out.
                waiting += [rule["query"].replace(" > ", " > bool ") for rule in rules]
            waiting = [query for query in waiting if not finds_data(query)]
        except OSError:  # The server is still starting.
            continue
    assert (len(rules), waiting) == (3, [])
    assert finds_data("xla_launch_launches_total > 0")
    assert "err" not in {rule["health"] for rule in ask("rules")["groups"][0]["rules"]}
