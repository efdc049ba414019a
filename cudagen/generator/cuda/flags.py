"""Recognises and refuses the paths and flags that nvcc's shell would misread."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ..project.inputs import normalised
from ..report import UsageError, shown
from ..system.files import IS_WINDOWS, text_of

# nvcc starts its stages through a shell, with paths in bare double quotes. It also
# reads an include path as a list.
_SHELL_SYNTAX = re.compile(r'%.*%|["\x00-\x1f]' if IS_WINDOWS else r'[$`"\x00-\x1f\\]')
_LIST_SYNTAX = re.compile("[,']")

# What a shell leaves alone even outside quotes, and such text in balanced quotes.
_INERT = r"[\w@+=:,./ \x80-\U0010ffff-]|(?<=\w)~|" + (r"\\" if IS_WINDOWS else r"%|\\,")
_QUOTED = rf"""'(?:{_INERT})*'|"(?:{_INERT}|'(?:{_INERT})*')*\""""
_ESCAPED_QUOTES = "" if IS_WINDOWS else rf'|\\"(?:{_INERT})*\\"'
_INERT_TEXT = re.compile(f"(?:{_INERT}|{_QUOTED}{_ESCAPED_QUOTES})*", re.ASCII)


def survives_shell(text: str) -> bool:
    """Say whether a shell does no more to this text than split it and drop quotes."""
    return bool(_INERT_TEXT.fullmatch(text))


def survives_quotes(text: str) -> bool:
    """Say whether a shell leaves this text as it is between double quotes."""
    return not (_SHELL_SYNTAX.search(text) or (IS_WINDOWS and "%" in text))


def refuse_unsafe(path: object, what: str, is_listed: bool = False) -> None:
    """Raise if nvcc would misread a path that it quotes, or one of a list of those."""
    text = str(path)
    found = _SHELL_SYNTAX.search(text) or (is_listed and _LIST_SYNTAX.search(text))
    if found:
        raise UsageError(
            f"{what} {text} has {found[0]!r} in it, which nvcc would take for syntax. "
            "Rename it"
        )


def refuse_syntax(text: str, what: str) -> NoReturn:
    """Raise the error for text that does not survive the shell."""
    inert = _INERT_TEXT.match(text)
    rest = text[inert.end() if inert else 0 :] or text
    raise UsageError(
        f"{what} {text} has {rest!r} in it, which nvcc's shell would act on. Take that "
        "out; the setting `define` takes any text, and `include` takes a folder"
    )


# MERGED: Reads the user's compiler flags, and keeps them from the shell that nvcc starts.
# MERGED:
# MERGED: nvcc runs each of its stages through a shell, with flags pasted in as they came. So:
# MERGED:
# MERGED: 1. An options file is replaced by its words, which are then treated like any flags.
# MERGED: 2. A `-D` whose value the shell would change is taken out, to be written to a header.
# MERGED: 3. A path that nvcc puts in quotes is refused if it could end or expand within them.
# MERGED: 4. Any other flag is refused unless it is made of characters that no shell acts on.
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
# The value of such an option is a flag for another program, and not one of nvcc's.
_PASSES_ON = re.compile(r"-X\w+|--[\w-]+-options|--?run-args")
_MACRO = re.compile(r"[A-Za-z_]\w*(\([^()]*\))?(=.*)?(?<!\\)")
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\.|[^,])+')
_HOST_FOLDER = re.compile(
    r"(?:[-/]I|-isystem|-iquote|-idirafter|--include-directory(?:-after)?=?)(.*)"
)
_HOST_HEADER = "-include", "-imacros", "-FI", "/FI"
_MOST_NESTED_FILES = 15


class Flags:
    """A list of flags, sorted by where each must go.

    Paths are as the user wrote them, so absolute or relative to `root`. CUDA text from
    `cudagen.compile` has no root.
    """

    def __init__(
        self, words: Iterable[str], root: Path | None, is_nvcc: bool = True
    ) -> None:
        self.compiler: list[str] = []
        self.ptxas: list[str] = []
        self.defines: list[str] = []  # as NAME=VALUE, taken out of `compiler`
        self.folders: list[str] = []  # in which headers are sought
        self.files: list[str] = []  # from which more flags were read
        self.includes_a_header = False
        self._root, self._is_nvcc = root, is_nvcc
        self._for_host: list[str] = []
        for name, value, written in self._options(words):
            self._add(name, value, written)
        self.note_host_flags(self._for_host)
        for folder in self.folders:
            self._path(folder)

    def _path(self, name: str) -> Path:
        if self._root is None and not Path(name).is_absolute():
            raise UsageError(
                f"the path {name} in `flags` is relative, but a text has no folder. "
                "Make it absolute, or give a folder with `include`"
            )
        return (self._root or Path()) / name

    def _options(
        self, words: Iterable[str], depth: int = 0
    ) -> Iterator[tuple[str, str, list[str]]]:
        """Yield each option's name, its value and its words, through options files."""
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
        """Say whether nvcc can be given an option. Take a macro aside, or refuse."""
        if name in _DEFINE or name in _UNDEFINE:  # The last word on a macro wins.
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
            raise UsageError(f"the options file {shown(path)} names itself; end that")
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
        # nvcc drops even a quote that one backslash protects.
        return [re.sub(r'(?<!\\)"', "", word) for word in _words(text, quotes)]


def flags_of_environment(root: Path) -> Flags:
    """Return what nvcc's variables add to its flags, and refuse any shell syntax."""
    words = _variable("NVCC_PREPEND_FLAGS") + _variable("NVCC_APPEND_FLAGS")
    try:
        flags = Flags(words, root)
        for define in flags.defines:  # nvcc reads the variables itself.
            refuse_syntax(f"-D{define}", "the flag")
    except UsageError as error:
        raise UsageError(f"NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS: {error}") from None
    for name in "INCLUDES", "SYSTEM_INCLUDES", "CUDAFE_FLAGS":
        if not survives_shell(value := os.environ.get(name, "")):
            refuse_syntax(value, f"in the variable {name},")
    for name in "INCLUDES", "SYSTEM_INCLUDES", *("CL", "_CL_") * IS_WINDOWS:
        flags.note_host_flags(_words(os.environ.get(name, ""), quotes="\"'"))
    for name in () if IS_WINDOWS else ("CPATH", "CPLUS_INCLUDE_PATH"):
        if value := os.environ.get(name, ""):
            flags.folders += (folder or "." for folder in value.split(os.pathsep))
    return flags


def _variable(name: str) -> list[str]:
    return os.environ.get(name, "").split()  # nvcc heeds no quotes here.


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
    # Within a string literal, a backslash is the language's and not nvcc's.
    has_literal = re.search(r'(?<!\\)"', value)
    return items if has_literal else [re.sub(r'\\([,"])', r"\1", it) for it in items]
