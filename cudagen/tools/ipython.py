"""`%load_ext cudagen`, which gives IPython the cell magic `%%cudagen`."""

import argparse
import re
import shlex
from contextlib import suppress
from typing import NoReturn

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import no_var_expand
from IPython.utils.text import DollarFormatter

from ..generator.project.labels import INSTALLED
from ..generator.project.settings import add_flag
from ..generator.system.files import IS_WINDOWS
from .compile.api import compile_as
from .compile.request import KEYWORDS

# `{cuda}` and `{torch}` are cudagen's own markers, and never the notebook's variables.
_MARKER = re.compile(f"({'|'.join(map(re.escape, INSTALLED))})")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"%%cudagen: {message}")


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Register `%%cudagen`. IPython calls this for `%load_ext cudagen`."""
    parser = _Parser(
        prog="%%cudagen",
        description="Compiles the cell, and binds the name of each of its kernels, "
        "variables, structs, enums and listed constants.",
        add_help=False,
        allow_abbrev=False,
    )
    for name in KEYWORDS:
        if name != "contracts":  # A table cannot be written as a flag.
            add_flag(parser, name)

    def cudagen(line: str, cell: str) -> None:
        try:
            settings = vars(parser.parse_args(_split(_interpolated(shell, line))))
            # Add a line for the magic itself, so that diagnostics match the cell.
            module = compile_as("cell", f"\n{cell}", settings)
        except ValueError as error:
            parser.error(str(error).removeprefix("cudagen.compile: "))
        names = {name: getattr(module, name) for name in module.__all__}
        shell.push(names)  # type: ignore[no-untyped-call]

    cudagen.__doc__ = parser.format_help()
    shell.register_magic_function(no_var_expand(cudagen), magic_kind="cell")


def _split(line: str) -> list[str]:
    """Split a line into words, as a shell would."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if IS_WINDOWS:  # A backslash is part of a path.
        words.escape = ""
    return list(words)


def _interpolated(shell: InteractiveShell, line: str) -> str:
    """Replace `{name}` and `$name` with the values of the notebook's variables."""
    # `shell.var_expand` would also search its caller's locals, which are ours.
    formatter = DollarFormatter()
    parts = _MARKER.split(line)
    for index in range(0, len(parts), 2):  # The parts at odd indices are markers.
        with suppress(Exception):  # As in any magic, an unknown name is left as it is.
            parts[index] = formatter.vformat(parts[index], [], dict(shell.user_ns))
    return "".join(parts)
