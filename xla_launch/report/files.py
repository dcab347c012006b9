"""Writing `--report`, as JSON or as one offline page."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from string import Template
from typing import Any

from xla_launch.report.versions import with_current_fields

_PAGE = Path(__file__).with_name("page")


def write(path: str, document: dict[str, Any]) -> None:
    """Save a report, as JSON if the path ends in `.json`, and else as a page.

    An earlier report stays whole until the new one is.
    """
    is_json = path.lower().endswith(".json")
    text = json.dumps(document) + "\n" if is_json else page(document)
    target = os.path.realpath(path)
    draft = Path(f"{target}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def page(document: dict[str, Any]) -> str:
    """The report as one HTML page, with its style, script and data inside.

    The data is JSON without a `<`, and the script shows it only as text, so it cannot inject
    markup.
    """
    template, style, *scripts = (
        (_PAGE / name).read_text(encoding="utf-8")
        for name in ("page.html", "page.css", "elements.js", "graph.js", "page.js")
    )
    script = "\n".join(scripts)
    return Template(template).substitute(
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(with_current_fields(document)).replace("<", "\\u003c"),
    )
