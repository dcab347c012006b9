"""The grammar of the command line."""

from __future__ import annotations

import argparse
import sys
from functools import partial
from typing import Any, NoReturn

from xla_launch import __version__
from xla_launch.configuration import choices, one_of

COMMANDS = {
    "run": "run a script or a module, compiling its hot code",
    "graph": "run or describe a frozen TensorFlow graph",
    "devices": "list the devices that --device accepts",
    "cache": "show or empty the disk cache",
}
# Each flag's placeholder, if it takes a value, and its help. The settings check the values.
FLAGS = {
    "--compile": ("|".join(choices("compile")), "when to compile (default: auto, where it pays)"),
    "--numerics": ("|".join(choices("numerics")), "python's very bits (default), or more speed"),
    "--device": ("DEVICE", "cpu, gpu:0, tpu:0 and so on (default: cpu, for NumPy code)"),
    "--threads": ("N", "the most threads to use (default: OMP_NUM_THREADS, or every CPU)"),
    "--metrics-port": ("PORT", "serve Prometheus metrics while the script runs"),
    "--metrics-file": ("FILE", "write Prometheus metrics at exit"),
    "--explain": ("", "at exit, list what was compiled, what was not, and why"),
    "--report": ("FILE", "at exit, write all of that to a .json or .html file"),
    "--check": ("", "also run compiled code as written, and compare the results"),
    "--dump-ir": ("DIR", "write each cluster's graph after every pass, its StableHLO and its HLO"),
    "--disable-pass": ("NAME", "switch an optimisation pass off; may be repeated"),
    "--cache-dir": ("DIR", "where compiled code is kept between runs"),
    "--config": ("FILE", "read settings from a TOML file"),
}


def fail(message: str) -> NoReturn:
    """Report bad input in one line, and exit with status 2."""
    print(f"xla-launch: error: {message}", file=sys.stderr)
    raise SystemExit(2)


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, with no usage text."""

    def error(self, message: str) -> NoReturn:
        fail(message)


def parse_arguments(arguments: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Parse the command line into our options and, for `run`, the words that `python` would get."""
    parser, program = _parser(), list[str]()
    if not arguments:
        parser.print_help(sys.stderr)
        raise SystemExit(2)
    if arguments[0] not in (*COMMANDS, "-h", "--help", "--version"):
        arguments = ["run", *arguments]
    if arguments[0] == "run":
        arguments, program = _split_at_program(arguments)
    return vars(parser.parse_args(arguments)), program


def _split_at_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split the words of `run` into ours and the program's.

    argparse would take `--` and any flag that it knows out of the program's arguments.
    """
    index = 1
    while index < len(arguments) and (word := arguments[index]).startswith("-"):
        if word == "--":
            return arguments[:index], arguments[index + 1 :]
        if word.startswith("-m"):
            return arguments[:index], ["-m", *filter(None, [word[2:]]), *arguments[index + 1 :]]
        if (flag := word.partition("=")[0]) not in (*FLAGS, "-h", "--help"):
            fail(f"unknown option {flag!r}; {one_of([*FLAGS, '-m'])}")
        index += 2 if word in FLAGS and FLAGS[word][0] else 1
    return arguments[:index], arguments[index:]


def _parser() -> Parser:
    parser = Parser(
        prog="xla-launch",
        description="Run unchanged NumPy and eager JAX scripts faster. `run` may be left out.",
    )
    parser.add_argument("--version", action="version", version=f"xla-launch {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {
        name: subparsers.add_parser(name, help=text, description=text)
        for name, text in COMMANDS.items()
    }
    commands["run"].usage = "xla-launch run [options] (script.py | -m module) [arguments ...]"
    commands["cache"].add_argument("action", choices=("info", "clear"))
    commands |= _graph_parsers(commands["graph"])
    for command, flags in (
        ("run", FLAGS),
        ("graph run", FLAGS),
        ("graph summary", ("--config",)),
        ("cache", ("--cache-dir", "--config")),
    ):
        for flag in flags:
            placeholder, text = FLAGS[flag]
            add = partial(commands[command].add_argument, flag, help=text)
            if flag == "--disable-pass":
                add(metavar=placeholder, dest="disable_passes", action="append")
            elif placeholder:
                add(metavar=placeholder)
            else:
                add(action="store_true", default=None)
    return parser


def _graph_parsers(graph: Parser) -> dict[str, Parser]:
    actions = graph.add_subparsers(dest="action", required=True)
    run = actions.add_parser("run", help="compute tensors from feeds")
    summary = actions.add_parser("summary", help="list the inputs, outputs, ops and clusters")
    for parser in (run, summary):
        parser.add_argument("graph", help="a GraphDef: binary, or text if it ends in .pbtxt")
    run.add_argument("--feed", metavar="IN.npz", help="arrays, keyed by node name")
    run.add_argument("--fetch", metavar="NAME", nargs="+", action="extend", required=True)
    run.add_argument("--out", metavar="OUT.npz", required=True, help="gets the fetched arrays")
    return {"graph run": run, "graph summary": summary}
