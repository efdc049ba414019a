"""The flags: those of the settings, from their declarations, and those of a run."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from ..generator.project.settings import DECLARED, FILE, add_flag, flags_of, parse_value
from ..generator.report import UsageError

_EPILOG = """\
other commands:
  cudagen inspect OUTPUT [--json]   list the kernels of a generated package
  cudagen doctor                    show the compilers, driver and GPUs found
  cudagen sanitize -- COMMAND...    run it under compute-sanitizer

exit status: 0 done; 1 a source failed or the output is stale; 2 wrong usage,
settings or toolchain"""


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more but got {text!r}")
    return int(text)


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help=DECLARED["source"].help
    )
    group = parser.add_argument_group(
        "settings, also under [tool.cudagen] in pyproject.toml"
    )
    for name, setting in DECLARED.items():
        if name != "source" and setting.scope != FILE:
            add_flag(group, name)


def settings_from(arguments: argparse.Namespace) -> dict[str, Any]:
    flags = {}
    for name in DECLARED:
        if (value := getattr(arguments, name, None)) is not None:
            try:
                flags[name] = parse_value(name, value, Path.cwd())
            except ValueError as error:
                flag = "SOURCE" if name == "source" else flags_of(name)[0]
                raise UsageError(f"{flag}: {error}") from None
    return flags


def generate_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cudagen",
        usage="cudagen [SOURCE] [-o OUTPUT] [options]",
        description="Compiles CUDA C++ into a typed, checked Python package.",
        epilog=_EPILOG,
        # Each flag makes a formatter, which would import shutil to find a width.
        formatter_class=partial(argparse.HelpFormatter, width=80),
        allow_abbrev=False,  # Or a new flag could break a script.
    )
    mode = parser.add_mutually_exclusive_group()
    for flag, text in {
        "--check": "Write nothing, and say what is stale. Needs no compiler.",
        "--hook": "Regenerate only what is stale; fail if anything is to be committed.",
        "--watch": "Regenerate on every save.",
    }.items():
        mode.add_argument(flag, action="store_true", help=text)
    add = parser.add_argument
    add("-j", "--jobs", type=_positive, metavar="N", help="Compilers to run at once.")
    add(
        "--force",
        action="store_true",
        help="Rebuild everything, and replace an output of another source.",
    )
    add("-v", "--verbose", action="store_true", help="Show each command, and why.")
    add("-q", "--quiet", action="store_true", help="Show only warnings and errors.")
    add(
        "--log", type=Path, metavar="FILE", help="Write all that -v would show to FILE."
    )
    add("--version", action="store_true", help="Show cudagen's version.")
    add_settings(parser)
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    return parser
