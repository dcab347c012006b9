"""Files that the first release of each format wrote, for `version_1/model.py`, still serve."""

import json
import re
import shutil
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from xla_launch import testing
from xla_launch.report.files import page
from xla_launch.report.text import explain
from xla_launch.report.versions import with_current_fields

FOLDER = Path(__file__).with_name("version_1")
STORED = json.loads((FOLDER / "report.json").read_text())


def data_of(html):
    return json.loads(re.search(r'(?s)<script id="data"[^>]*>(.*?)</script>', html)[1])


def is_kept(old, new):
    """Whether all that is in `old` is in `new` too."""
    if isinstance(old, dict):
        return all(key in new and is_kept(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_kept, old, new))
    return old == new


def fields_of(value, path=""):
    """The path and the type of each field, with any list's items taken together."""
    if isinstance(value, dict):
        return {x for key in value for x in fields_of(value[key], f"{path}.{key}")}
    if isinstance(value, list):
        return {x for item in value for x in fields_of(item, f"{path}[]")}
    return set() if value is None else {(path, type(value))}


def series_of(path):
    families = text_string_to_metric_families(path.read_text())
    samples = ((family.type, x) for family in families for x in family.samples)
    return {
        (kind, x.name, *(x.labels if "info" in x.name else x.labels.items())) for kind, x in samples
    }


def test_a_stored_report_opens_whole_as_text_and_as_a_page():
    for stored in (STORED, data_of((FOLDER / "report.html").read_text())):
        assert is_kept(stored, data_of(page(stored)))
        text = explain(stored)
        assert text.count("model.py:6-8 function: ") == 3  # Two clusters, and a recompilation.
        assert "model.py:13 unsupported_call" in text and "| u += os.getpid()" in text
        assert stored["refusals"][0]["advice"] in text


def test_todays_report_and_metrics_have_all_that_the_stored_ones_have(sandbox):
    shutil.copy(FOLDER / "model.py", sandbox.folder)
    outputs = "--report", "run.json", "--metrics-file", "run.prom"
    assert sandbox.command("--compile", "always", *outputs, "model.py").returncode == 0
    report = json.loads((sandbox.folder / "run.json").read_text())
    assert report["version"] == STORED["version"] == 1
    assert fields_of(with_current_fields(STORED)) <= fields_of(report)
    assert series_of(FOLDER / "metrics.prom") <= series_of(sandbox.folder / "run.prom")


def test_a_stored_snapshot_still_matches():
    from tests.report.version_1 import model

    with testing.assert_snapshot(FOLDER / "snapshot.txt", update=False) as seen:
        model.run()
    assert seen.stats.launches == 2


def test_the_documented_assertions_exist():
    page = (FOLDER.parents[2] / "docs" / "testing.md").read_text()
    documented = {*re.findall(r"\b(assert_\w+|isolated)\(", page)}
    assert len(documented) >= 8 and all(callable(getattr(testing, x)) for x in documented)
