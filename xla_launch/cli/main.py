"""Parses the command line and carries out each command."""

from __future__ import annotations

import argparse
import sys
from typing import Any, NoReturn

from xla_launch import __version__
from xla_launch.configuration import SettingsError, choices, load_settings

COMMANDS = ("run", "devices", "cache")


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"xla-launch: error: {message}\n")


def main(arguments: list[str]) -> None:
    parser = _parser()
    if not arguments:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if arguments[0] not in (*COMMANDS, "-h", "--help", "--version"):
        arguments = ["run", *arguments]
    program: list[str] = []
    if arguments[0] == "run":
        arguments, program = _split_at_program(arguments)
    options = vars(parser.parse_args(arguments))
    options.pop("command")
    options.pop("program", None)
    options.pop("m", None)
    from xla_launch.activation.session import SESSION
    from xla_launch.cli.runner import Program

    is_module = program[:1] == ["-m"]
    if len(program) <= is_module:
        parser.error("run needs a script, or -m and a module")
    try:
        SESSION.enable(load_settings(options))
    except SettingsError as error:
        parser.error(str(error))
    Program(program[is_module], program[is_module + 1 :], is_module).run()


RUN_OPTIONS: dict[str, tuple[str | None, str]] = {
    "--compile": ("|".join(choices("compile")), "when to compile (default: auto, where it pays)"),
    "--numerics": ("|".join(choices("numerics")), "round as NumPy does (default), or reassociate"),
    "--device": ("DEVICE", "cpu, gpu:0, tpu:0 and so on (default: the best present)"),
    "--metrics-port": ("PORT", "serve Prometheus metrics while the script runs"),
    "--metrics-file": ("FILE", "write Prometheus metrics at exit"),
    "--explain": (None, "at exit, list what was compiled, what was not, and why"),
    "--check": (None, "also run compiled code as written, and compare the results"),
    "--cache-dir": ("DIR", "where compiled code is kept between runs"),
    "--config": ("FILE", "read settings from a TOML file"),
}


def _split_at_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments and the program's. argparse would take `--` and options out of the latter."""
    index = 1
    while index < len(arguments):
        word = arguments[index]
        if word == "--":
            return arguments[:index], arguments[index + 1 :]
        if word.startswith("-m"):
            return arguments[:index], ["-m", *filter(None, [word[2:]]), *arguments[index + 1 :]]
        if not word.startswith("-"):
            break
        index += 2 if RUN_OPTIONS.get(word, (None,))[0] else 1
    return arguments[:index], arguments[index:]


def _parser() -> Parser:
    parser = Parser(prog="xla-launch", description="Run NumPy scripts faster with XLA.")
    parser.add_argument("--version", action="version", version=f"xla-launch {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        usage="xla-launch run [options] (script.py | -m module) [arguments ...]",
        help="run a script or a module, compiling its hot code",
    )
    for flag, (metavar, text) in RUN_OPTIONS.items():
        if metavar:
            run.add_argument(flag, metavar=metavar, help=text)
        else:
            run.add_argument(flag, action="store_true", default=None, help=text)
    return parser
