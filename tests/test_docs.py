import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_table_of_supported_functions_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "supported.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run python docs/supported.py"


def test_links_lead_to_files():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
