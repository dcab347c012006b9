"""`--report`: the JSON, and the page in a real browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from xla_launch.report.files import write

HOSTILE = "</script><img src=x onerror=document.title='owned'> [bold]\"'$script"
MODEL = f"""
    import os
    import numpy as np
    def smooth(u):
        return 0.5 * (u[1:] + u[:-1])
    u = np.arange(9.0)
    for _ in range(20):
        u[1:] = smooth(u)  # {HOSTILE}
    for _ in range(20):
        u += os.getpid()
"""
NAME = '<b>m&del".py'


def report_of(sandbox, ending="", **env):
    sandbox.write(NAME, MODEL, ending)
    done = sandbox.command("--compile", "always", "--report", "run.JSON", NAME, **env)
    return done, json.loads((sandbox.folder / "run.JSON").read_text())


@pytest.mark.slow
def test_the_json_is_whole_also_from_a_warm_cache_and_after_a_failure(sandbox):
    for ending, status in (("raise KeyError", 1), ("import signal\nsignal.raise_signal(2)", -2)):
        done, report = report_of(sandbox, ending)
        assert (done.returncode, report["version"]) == (status, 1)
        [cluster] = report["clusters"]
        assert cluster["region"] == {"kind": "loop", "file": NAME, "first_line": 6, "last_line": 7}
        assert {4, 7} <= set(cluster["lines"][NAME])
        assert "stablehlo.while" in cluster["stablehlo"]
        kinds = [span["kind"] for span in cluster["timeline"]]
        assert kinds == ["compile", "launch"][status < 0 :]
        assert [(r["reason"], r["line"]) for r in report["refusals"]] == [("unsupported_call", 9)]
        assert HOSTILE in report["sources"][NAME][6]


@pytest.mark.parametrize(
    ("path", "cause"),
    [("missing/run.html", "No such file"), ("run.txt", ".json or .html"), ("a.json", "regular")],
)
def test_a_bad_path_is_refused_before_the_script_starts(sandbox, path, cause):
    sandbox.write("hello.py", "print('hello')")
    (sandbox.folder / "a.json").mkdir()
    done = sandbox.command("--report", path, "hello.py")
    [error] = done.stderr.splitlines()
    assert (done.returncode, done.stdout, cause in error) == (2, "", True)


@pytest.fixture
def page(program):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium"))
        page = browser.new_page(offline=True)
        page.faults, page.requests_made = [], []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("request", lambda request: page.requests_made.append(request.url))
        yield page
        browser.close()


@pytest.mark.slow
def test_the_page_shows_text_as_text_in_light_and_dark_with_500_clusters(sandbox, page):
    _, report = report_of(sandbox)
    [cluster] = report["clusters"]
    report["clusters"] += [
        cluster | {"device": f"gpu:{n}", "stablehlo": HOSTILE} for n in range(499)
    ]
    write(str(path := sandbox.folder / "run.html"), report)
    page.goto(path.as_uri())

    states = [row.get_attribute("class").split()[1] for row in page.locator(".row").all()]
    assert states[1] == "hot", "NumPy's import takes time"
    states = [state.replace("hot", "cold") for state in states]
    assert states == [*["cold"] * 3, "compiled", "cold", "compiled", "compiled", "cold", "refused"]
    assert HOSTILE in page.inner_text("#line-0-7")
    assert page.inner_text("#summary") == report["summary"]
    assert (page.title(), page.locator("img").count()) == (f"xla-launch {NAME}", 0)
    assert (page.locator("details").count(), page.locator("svg").count()) == (500, 0)
    assert page.locator(".track .compile").count() == page.locator(".track .launch").count() == 500

    page.fill("#filter", "GPU:498")
    page.click("details:visible summary")
    assert page.inner_text("details:visible pre") == HOSTILE
    assert "Multiply" in page.locator("details:visible svg text").all_text_contents()
    page.click("#refusals a")
    assert page.evaluate("document.querySelector(':target').id") == "line-0-9"

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        style = page.evaluate("({...getComputedStyle(document.body)})")
        return [sum(map(int, style[key][4:-1].split(","))) for key in ("backgroundColor", "color")]

    (light_page, light_text), (dark_page, dark_text) = brightness("light"), brightness("dark")
    assert light_page - light_text > 500 and dark_text - dark_page > 500
    assert (page.faults, page.requests_made) == ([], [path.as_uri()])

    stored = json.loads((Path(__file__).with_name("version_1") / "report.json").read_text())
    write(str(path), stored)
    page.goto(path.as_uri())
    assert (page.locator("#clusters details").count(), page.faults) == (2, [])
    assert "u += os.getpid()" in page.inner_text("#refusals")
