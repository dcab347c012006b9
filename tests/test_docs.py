import re
import runpy
from pathlib import Path

import pytest

from xla_launch.metrics.events import Reason
from xla_launch.report.reasons import GUIDANCE

ROOT = Path(__file__).parent.parent


def test_the_table_of_supported_functions_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "supported.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run python docs/supported.py"


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_reason_is_explained_in_the_reports_words():
    page = (ROOT / "docs" / "reasons.md").read_text()
    for reason in Reason:
        kind, advice = map(re.escape, GUIDANCE[reason])
        assert re.search(rf"(?mi)^\| `{reason}` \| [^|]+\. \| {kind} \| {advice}\. \|$", page)


@pytest.mark.parametrize("page", ["engine.md", "tensorflow.md", "devices.md", "libraries.md"])
def test_the_examples_run(sandbox, page):
    blocks = re.findall(r"(?s)```python\n(?!# worker)(.*?)```", (ROOT / "docs" / page).read_text())
    script = sandbox.write("example.py", *blocks)
    done = sandbox.python(script, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
    assert blocks
    assert (done.stderr, done.returncode) == ("", 0)


def test_the_architecture_pages_listings_are_those_of_its_loop(sandbox):
    page = (ROOT / "docs" / "architecture.md").read_text()
    script = sandbox.write("decay.py", re.search(r"(?s)```python\n(.*?)```", page)[1])
    assert sandbox.command("--compile", "always", "--dump-ir", "ir", script).returncode == 0
    (changed,) = script.parent.glob("ir/*/*.changed.txt")
    assert str(changed.relative_to(script.parent)) in page
    dumped = "".join(path.read_text() for path in changed.parent.glob("*.txt"))
    listings = re.findall(r"(?s)```ir\n(.*?)```", page)
    assert len(listings) == 2
    for line in "".join(listings).splitlines():
        assert line.strip().removesuffix("...") in dumped


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    files = [str(path) for path in [*ROOT.glob("xla_launch/**/*.py"), *ROOT.glob("tests/**/*.py")]]
    for name in set(re.findall(r"`([\w/]+\.py)`", page)) - {
        "decay.py",
        "metrics.py",
        "passes/my_pass.py",
    }:
        assert any(file.endswith(f"/{name}") for file in files), name
