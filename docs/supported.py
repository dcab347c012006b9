"""Writes supported.md from the registry. Run it after adding a rule: a test compares the two."""

from collections import defaultdict
from pathlib import Path

from xla_launch.engine import ops
from xla_launch.frontends.numpy.rules import library, registry

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Supported functions

`python docs/supported.py` generates this page. These compile for bool, integer, float and complex
data, with their common arguments. A call with another argument runs as written, and `--explain`
says so. A name with † compiles only when its arguments are known before the launch, and so not for
a value that the compiled code computes. [Limits](limits.md) covers syntax and data.

| Module or type | Names |
|---|---|
"""
TITLES = {
    "": "built-ins",
    "_operator": "operator",
    "generic": "NumPy scalars",
    "Number": "numbers",
    "RandomState": "RandomState, np.random",
}
HOST_ONLY = {
    *(registry.FUNCTIONS[id(target)].name for target in library.creation.HOST_ONLY),
}


def page() -> str:
    names = defaultdict(dict)
    for table in (registry.FUNCTIONS, registry.METHODS, registry.ATTRIBUTES):
        for rule in table.values():
            owner, _, name = rule.name.rpartition(".")
            names[TITLES.get(owner, owner)][name] = "†" if rule.name in HOST_ONLY else ""
    rows = []
    for owner in sorted(names, key=str.lower):
        listed = " ".join(f"`{name}`{mark}" for name, mark in sorted(names[owner].items()))
        rows.append(f"| {owner} | {listed} |\n")
    graph_ops = ["Const", "Placeholder", *(name for name in dir(ops) if name[0].isupper())]
    return f"{INTRODUCTION}{''.join(rows)}\n## Ops of graphs\n\n`{'` `'.join(sorted(graph_ops))}`\n"


if __name__ == "__main__":
    PAGE.write_text(page())
