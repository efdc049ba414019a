"""Reads the user's compiler flags, and protects them from nvcc's shell.

nvcc runs each of its stages through a shell, and pastes flags in unescaped. So:

1. An options file is replaced by its words, which are then treated like any flags.
2. A `-D` whose value the shell would change is taken out, to be written to a header.
3. A path that nvcc quotes is refused if it could end the quotes or expand in them.
4. Any other flag is refused if it has a character that a shell acts on.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from ..project.inputs import normalised
from ..report import UsageError, shown
from ..system.files import IS_WINDOWS, text_of
from .shell import refuse_syntax, refuse_unsafe, survives_quotes, survives_shell

_DEFINE = "-D", "--define-macro"
_UNDEFINE = "-U", "--undefine-macro"
_FOLDER = "-I", "--include-path", "-isystem", "--system-include"
_HEADER = "-include", "--pre-include"
_OTHER_PATH = "-L", "--library-path", "-ccbin", "--compiler-bindir"
_OPTIONS_FILE = "-optf", "--options-file"
_FOR_HOST = "-Xcompiler", "--compiler-options"
_FOR_PTXAS = "-Xptxas", "--ptxas-options"
_REGISTER_CAP = "-maxrregcount", "--maxrregcount"
_WITH_VALUE = (
    *(*_DEFINE, *_UNDEFINE, *_FOLDER, *_HEADER, *_OTHER_PATH),
    *(*_OPTIONS_FILE, *_REGISTER_CAP),
)
# These options pass their value on to another program, so it is not nvcc's flag.
_PASSES_ON = re.compile(r"-X\w+|--[\w-]+-options|--?run-args")
_MACRO = re.compile(r"[A-Za-z_]\w*(\([^()]*\))?(=.*)?(?<!\\)")
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\.|[^,])+')
_HOST_FOLDER = re.compile(
    r"(?:[-/]I|-isystem|-iquote|-idirafter|--include-directory(?:-after)?=?)(.*)"
)
_HOST_HEADER = "-include", "-imacros", "-FI", "/FI"
_MOST_NESTED_FILES = 15


class Flags:
    """The user's flags, sorted by the program that each must go to.

    Args:
        words: The flags.
        root: The folder that relative paths start from. Source text that is given to
            `cudagen.compile` has none.
        is_nvcc: False for NVRTC, which starts no shell.

    Raises:
        UsageError: A flag is malformed, or is unsafe for nvcc's shell.
    """

    def __init__(
        self, words: Iterable[str], root: Path | None, is_nvcc: bool = True
    ) -> None:
        self.compiler: list[str] = []
        self.ptxas: list[str] = []
        self.defines: list[str] = []  # as NAME=VALUE, taken out of `compiler`
        self.folders: list[str] = []  # the include folders, as the user wrote them
        self.files: list[str] = []  # the options files that were read
        self.includes_a_header = False
        self._root, self._is_nvcc = root, is_nvcc
        self._for_host: list[str] = []
        for name, value, written in self._options(words):
            self._add(name, value, written)
        self.note_host_flags(self._for_host)
        for folder in self.folders:
            self._path(folder)

    def _path(self, name: str) -> Path:
        """Resolve a path against the root. With no root, a relative path raises."""
        if self._root is None and not Path(name).is_absolute():
            raise UsageError(
                f"the path {name} in `flags` is relative, but a text has no folder. "
                "Make it absolute, or give a folder with `include`"
            )
        return (self._root or Path()) / name

    def _options(
        self, words: Iterable[str], depth: int = 0
    ) -> Iterator[tuple[str, str, list[str]]]:
        """Yield each option's name, value and words, expanding options files."""
        remaining = iter(words)
        for word in remaining:
            name, value = _name_and_value(word)
            written = [word]
            if not value and (name in _WITH_VALUE or _PASSES_ON.fullmatch(name)):
                written += islice(remaining, 1)
                if len(written) == 1:
                    raise UsageError(f"the flag {word} needs a value after it")
                value = written[1]
            if name in _OPTIONS_FILE:
                for path in _paths(value):
                    yield from self._options(self._read(path, depth), depth + 1)
            else:
                yield name, value, written

    def _add(self, name: str, value: str, written: list[str]) -> None:
        if name in _FOR_PTXAS:  # cudagen runs ptxas itself, with no shell.
            options = self._options(value.split(","))
            self.ptxas += (word for _, _, words in options for word in words)
            return
        if name in _REGISTER_CAP:
            written = [f"-maxrregcount={value}"]
            self.ptxas += written
        elif name in _FOLDER:
            self.folders += _paths(value) if self._is_nvcc else [value.strip()]
        elif name in _HEADER:
            self.includes_a_header = True
        elif name in _FOR_HOST:
            self._for_host += _words(value.replace(",", " "), quotes="\"'")
        if not self._is_nvcc or self._is_for_nvcc(name, value, written):
            self.compiler += written

    def _is_for_nvcc(self, name: str, value: str, written: list[str]) -> bool:
        """Return whether nvcc can safely be given an option.

        An unsafe `-D` moves to `defines`. Any other unsafe option raises.
        """
        # A later flag overrides an earlier one.
        if name in _DEFINE or name in _UNDEFINE:
            names = set(map(_macro_name, _LIST_ITEM.findall(value)))
            self.defines = [d for d in self.defines if _macro_name(d) not in names]
        if name in (*_FOLDER, *_HEADER, *_OTHER_PATH):
            for path in _paths(value) if survives_shell(value) else value.split(","):
                refuse_unsafe(path, f"for the flag {name}, the path", is_listed=True)
        elif not all(map(survives_shell, written)):
            if name not in _DEFINE:
                refuse_syntax(" ".join(written), "the flag")
            if not survives_quotes(value):
                self.defines += _macros(value)
                return False
        return True

    def note_host_flags(self, words: Iterable[str], depth: int = 0) -> None:
        """Note the folders and files that flags for the host compiler name."""
        remaining = iter(words)
        for word in remaining:
            if folder := _HOST_FOLDER.fullmatch(word):
                self.folders.append(folder[1] or next(remaining, "."))
            elif word.startswith(_HOST_HEADER):
                self.includes_a_header = True
            elif word.startswith("@"):
                self.note_host_flags(self._read(word[1:], depth, "\"'"), depth + 1)

    def _read(self, name: str, depth: int, quotes: str = '"') -> list[str]:
        """Return the words of an options file."""
        path = self._path(name)
        if depth > _MOST_NESTED_FILES:
            raise UsageError(
                f"the options file {shown(path)} includes itself; remove that reference"
            )
        try:
            text = text_of(normalised(path.read_bytes()))
        except OSError as error:
            raise UsageError(
                f"cannot read the options file {shown(path)}: {error.strerror}. A "
                "relative path starts from the folder of the sources"
            ) from None
        if "\0" in text:
            raise UsageError(f"the options file {shown(path)} must be saved as UTF-8")
        self.files.append(name)
        # nvcc drops a quote even if one backslash comes before it in the file.
        return [re.sub(r'(?<!\\)"', "", word) for word in _words(text, quotes)]


def flags_of_environment(root: Path) -> Flags:
    """Return the flags that environment variables give nvcc. Refuse shell syntax."""
    words = _variable("NVCC_PREPEND_FLAGS") + _variable("NVCC_APPEND_FLAGS")
    try:
        flags = Flags(words, root)
        for define in flags.defines:  # These cannot be moved to a header.
            refuse_syntax(f"-D{define}", "the flag")
    except UsageError as error:
        raise UsageError(f"NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS: {error}") from None
    for name in "INCLUDES", "SYSTEM_INCLUDES", "CUDAFE_FLAGS":
        if not survives_shell(value := os.environ.get(name, "")):
            refuse_syntax(value, f"in the variable {name},")
    of_msvc = ("CL", "_CL_") if IS_WINDOWS else ()
    for name in "INCLUDES", "SYSTEM_INCLUDES", *of_msvc:
        flags.note_host_flags(_words(os.environ.get(name, ""), quotes="\"'"))
    for name in () if IS_WINDOWS else ("CPATH", "CPLUS_INCLUDE_PATH"):
        if value := os.environ.get(name, ""):
            flags.folders += (folder or "." for folder in value.split(os.pathsep))
    return flags


def _variable(name: str) -> list[str]:
    return os.environ.get(name, "").split()  # nvcc ignores quotes here.


def _name_and_value(word: str) -> tuple[str, str]:
    """Split `-Idir`, `--name=value` or `-Xptxas value`. The value may be empty."""
    if word[:2] in ("-D", "-U", "-I", "-L"):
        return word[:2], word[2:].removeprefix("=")
    name, *value = re.split("[= ]", word, maxsplit=1)
    return name, "".join(value)


def _words(text: str, quotes: str) -> list[str]:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.quotes = True, "", quotes
    if IS_WINDOWS:  # A backslash is part of a path.
        lexer.escape = ""
    try:
        return list(lexer)
    except ValueError:
        raise UsageError(
            f"the flags {text.strip()} end within a quote or after a backslash"
        ) from None


def _paths(value: str) -> list[str]:
    """Split nvcc's list of paths at its commas."""
    return [path.replace('"', "") for path in re.findall(r'(?:"[^"]*"|[^,])+', value)]


def _macro_name(define: str) -> str:
    return re.split("[=(]", define)[0]


def _macros(value: str) -> Sequence[str]:
    """Return the definitions in the value of a `-D`, without nvcc's own escapes."""
    items = _LIST_ITEM.findall(value)
    if not all(map(_MACRO.fullmatch, items)):
        items = [value]  # Its commas belong to the macro's text.
    if not _MACRO.fullmatch(items[0]):
        raise UsageError(f"the flag -D{value} must be -DNAME or -DNAME=VALUE")
    # Within a string literal, a backslash is C++'s escape and not nvcc's.
    has_literal = re.search(r'(?<!\\)"', value)
    return items if has_literal else [re.sub(r'\\([,"])', r"\1", it) for it in items]
