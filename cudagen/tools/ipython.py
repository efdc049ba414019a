"""`%load_ext cudagen`, which gives IPython the cell magic `%%cudagen`."""

import argparse
import re
import shlex
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from ..generator.project.labels import INSTALLED
from ..generator.project.settings import add_flag
from ..generator.system.files import IS_WINDOWS
from .compiling.compile import compile_as
from .compiling.requests import KEYWORDS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise import_module("IPython.core.error").UsageError(f"%%cudagen: {message}")


def load_ipython_extension(shell: Any) -> None:
    parser = _Parser(
        prog="%%cudagen",
        description="Compiles the cell, and binds the name of each of its kernels, "
        "variables, structs, enums and listed constants.",
        add_help=False,
        allow_abbrev=False,
    )
    for name in KEYWORDS:
        if name != "contracts":  # A table has no form as a flag.
            add_flag(parser, name)

    def cudagen(line: str, cell: str) -> None:
        try:
            settings = vars(parser.parse_args(_words(_expanded(shell, line))))
            # The magic's own line is the cell's first.
            module = compile_as("cell", f"\n{cell}", settings)
        except ValueError as error:
            parser.error(str(error).removeprefix("cudagen.compile: "))
        shell.push({name: getattr(module, name) for name in module.__all__})

    cudagen.__doc__ = parser.format_help()
    as_written = import_module("IPython.core.magic").no_var_expand(cudagen)
    shell.register_magic_function(as_written, magic_kind="cell")


def _words(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if IS_WINDOWS:  # A backslash is part of a path.
        words.escape = ""
    return list(words)


def _expanded(shell: Any, line: str) -> str:
    """Replace `{name}` and `$name` with the notebook's values, but not `{torch}`."""
    # `shell.var_expand` would also look among its caller's locals, which are ours.
    formatter = import_module("IPython.utils.text").DollarFormatter()
    parts = re.split(f"({'|'.join(map(re.escape, INSTALLED))})", line)
    for index in range(0, len(parts), 2):
        with suppress(Exception):  # As in any magic, text that has no value stays.
            parts[index] = formatter.vformat(parts[index], [], dict(shell.user_ns))
    return "".join(parts)
