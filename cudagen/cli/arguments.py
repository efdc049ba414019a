"""Defines the main command's flags. A setting's flag comes from its declaration."""

import argparse
from pathlib import Path

from ..generator.project.settings import DECLARED, FILE, add_flag, flags_of, parse_value
from ..generator.report import UsageError

_EPILOG = """\
other commands:
  cudagen verify [OUTPUT]           find overruns, races and wrong gradients
  cudagen inspect OUTPUT [--json]   list the kernels of a generated package
  cudagen doctor                    show the compilers, driver and GPUs found
  cudagen sanitize -- COMMAND...    run a command under compute-sanitizer

exit status: 0 done; 1 a source failed or the output is stale; 2 wrong usage,
settings or toolchain"""


def positive(text: str) -> int:
    """Parse a count."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more but got {text!r}")
    return int(text)


def add_settings(parser: argparse.ArgumentParser) -> None:
    """Add SOURCE, and a flag for each setting whose scope is not `FILE`."""
    parser.add_argument(
        "source", nargs="?", metavar="SOURCE", help=DECLARED["source"].help
    )
    group = parser.add_argument_group(
        "settings, also under [tool.cudagen] in pyproject.toml"
    )
    for name, setting in DECLARED.items():
        if name != "source" and setting.scope != FILE:
            add_flag(group, name)


def settings_from(arguments: argparse.Namespace) -> dict[str, object]:
    """Return the parsed value of each setting that was given as a flag."""
    flags = {}
    for name in DECLARED:
        if (value := getattr(arguments, name, None)) is not None:
            try:
                flags[name] = parse_value(name, value, Path.cwd())
            except ValueError as error:
                flag = "SOURCE" if name == "source" else flags_of(name)[0]
                raise UsageError(f"{flag}: {error}") from None
    return flags


def main_parser() -> argparse.ArgumentParser:
    """Return the parser of `cudagen [SOURCE] [options]`."""
    parser = argparse.ArgumentParser(
        prog="cudagen",
        usage="cudagen [SOURCE] [-o OUTPUT] [options]",
        description="Compiles CUDA C++ into a typed, checked Python package.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # A new flag could make a script's abbreviation ambiguous.
    )
    mode = parser.add_mutually_exclusive_group()
    for flag, text in {
        "--check": "Write nothing, and say what is stale. Needs no compiler.",
        "--hook": "Regenerate what is stale, and fail if git lacks any of the output.",
        "--watch": "Regenerate on every save.",
    }.items():
        mode.add_argument(flag, action="store_true", help=text)
    add = parser.add_argument
    add("-j", "--jobs", type=positive, metavar="N", help="Compilers to run at once.")
    add(
        "--force",
        action="store_true",
        help="Rebuild everything, even over an output that another SOURCE made.",
    )
    add(
        "-v",
        "--verbose",
        action="store_true",
        help="Show each command, and why each module is compiled.",
    )
    add("-q", "--quiet", action="store_true", help="Show only warnings and errors.")
    add(
        "--log", type=Path, metavar="FILE", help="Write all that -v would show to FILE."
    )
    add("--version", action="store_true", help="Show cudagen's version.")
    add_settings(parser)
    return parser
