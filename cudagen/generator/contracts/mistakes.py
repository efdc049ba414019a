"""Collects the errors in a module's contracts, so that one run can show them all.

The functions at the end recognise what authors write out of habit from C++ or Python,
and say what to write instead.
"""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ...runtime.arrays.dtypes import DTYPES
from ...runtime.errors import suggest
from ..model.module import Position
from ..report import SOURCE_ROOT, BuildError, shown

_MOST_SHOWN = 200  # characters of a quoted line

COMMENT_HINT = "`{}` does not start a comment here. Give the remark a line of its own"
MEMBERSHIP_HINT = "`in` takes a tuple of values, as in `n in (64, 128)`"
_LENGTH_HINT = (
    "a length gets its name in the array's shape. Write `x[n]` in @call, and use n"
)

_DTYPE_OF_TYPE = {
    "half": "float16",
    "__half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "nv_bfloat16": "bfloat16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
    "unsigned char": "uint8",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "size_t": "uint64",
    **{f"{name}_t": name for name in DTYPES if "int" in name},
}

# These patterns are tried only on text that failed to parse.
_SYNTAX_HINTS = {
    r"//": COMMENT_HINT.format("//"),
    r"/\*": COMMENT_HINT.format("/*"),
    r"[\w)]\s+in\s+\w": MEMBERSHIP_HINT,
}


class MistakeError(Exception):
    """An error in one line of a contract. Its message ends with the fix."""


class Line(NamedTuple):
    """A line of a contract or comment, and where it is written."""

    position: Position
    text: str


class Mistakes:
    """The errors and warnings in one module's contracts.

    Args:
        reworded: Translates a message from CUDA's terms into another language's.
    """

    def __init__(self, reworded: Callable[[str], str] = str) -> None:
        self._reworded = reworded
        # The number of errors. One that recurs for each member counts each time.
        self.count = 0
        self._errors: set[tuple[Line, str]] = set()
        self._warnings: set[tuple[Line, str]] = set()

    def add(self, line: Line, problem: str) -> None:
        """Record an error. `problem` should end with the fix."""
        self.count += 1
        self._errors.add((line, f"error: {self._reworded(problem)}"))

    def warn(self, line: Line, problem: str) -> None:
        """Record something that is allowed, but probably not meant."""
        self._warnings.add((line, f"warning: {self._reworded(problem)}"))

    @contextmanager
    def on(self, line: Line) -> Iterator[None]:
        """Catch any `MistakeError` in the block, and record it against `line`."""
        try:
            yield
        except MistakeError as error:
            self.add(line, str(error))

    def warnings(self) -> list[str]:
        """Return the warnings as diagnostics, in source order."""
        return [_diagnostic(*each) for each in sorted(self._warnings)]

    def raise_any(self) -> None:
        """Raise a `BuildError` with all errors and warnings, if there is an error."""
        if self._errors:
            found = sorted(self._errors | self._warnings)
            raise BuildError("\n".join(_diagnostic(*each) for each in found))


def _diagnostic(line: Line, message: str) -> str:
    file, number = line.position
    if Path(file).is_absolute():
        file = shown(Path(file))
    elif not file.startswith("{"):
        file = SOURCE_ROOT + file
    text = line.text.strip()
    if len(text) > _MOST_SHOWN:
        text = text[:_MOST_SHOWN] + "..."
    return f"{file}:{number}: {message}\n    {text}"


def syntax_hint(text: str) -> str | None:
    """Return advice for text that does not parse, if it shows a common habit."""
    hints = (
        hint for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, text)
    )
    return next(hints, None)


def meant_dtype(name: str) -> str | None:
    """Return the dtype that a name such as `half` or `fp32` stands for, if any."""
    return name if name in DTYPES else _DTYPE_OF_TYPE.get(name)


def unknown_dtype(name: str) -> str:
    """Return the message for a name that is used as a dtype but is not one."""
    if meant := meant_dtype(name):
        return f"{name} is not a dtype. Write {meant}"
    cure = f'. Write one such as float16, or dtype("{name}") for a C++ type'
    return f"{name} is not a dtype{suggest(name, DTYPES) or cure}"


def unknown_function(name: str, functions: Collection[str]) -> str:
    """Return the message for a call of something that is not among `functions`."""
    if name in ("cpp", "dtype"):
        return f'{name} takes C++ in quotes, as in {name}("Traits::value")'
    if name == "len":
        return f"there is no function len: {_LENGTH_HINT}"
    if name == "dim3":
        return (
            "there is no dim3 here. Write the numbers alone, as in `@block 16, 16`, or "
            "as a tuple in a @let"
        )
    cure = suggest(name, functions) or '. For a C++ function, write cpp("...")'
    return f"there is no function {name}{cure}"


def unknown_attribute(owner: str, name: str) -> str:
    """Return the message for `owner.name`, which a contract cannot compute."""
    written = f"a contract cannot compute `{owner}.{name}`"
    if name in ("shape", "size", "numel"):
        return f"{written}: {_LENGTH_HINT}"
    if meant := meant_dtype(name):
        return f'{written}. Write the dtype as "{meant}"'
    return (
        f"{written}: an array has only .dtype and .stride(axis). For an enumerator "
        f'write {owner}::{name}, and for any other constant cpp("...")'
    )
