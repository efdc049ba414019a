"""The host compiler, which nvcc uses only to preprocess. All that differs by kind."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from ...system.paths import text_of

_ENTERED_FILE = rb'\n# \d+ "([^"<][^"]*)" 1'
# What `-v` makes the preprocessor print. Only Clang starts with its own version.
_LEFT_OUT = re.compile(
    r'^(?:ignoring (?:nonexistent directory "(.*)"|duplicate directory .*)'
    r"|  as it is a non-system directory .*|clang -cc1 version .*)\n",
    re.MULTILINE,
)
_SEARCH_LIST = re.compile(
    r'^#include "\.\.\." search starts here:\n(.*?)^End of search list\.\n?',
    re.MULTILINE | re.DOTALL,
)


class Host(Protocol):
    @property
    def sought(self) -> str:
        """How a message names it."""

    @property
    def cure(self) -> str:
        """How to get one that nvcc can use."""

    @property
    def grid_constant(self) -> bytes:
        """What `__grid_constant__` expands to."""

    def flags(self) -> list[str]:
        """For every command of nvcc."""

    def variables(self, has_headers: bool = True) -> Mapping[str, str]:
        """What nvcc's environment needs. Its headers may take a while to find."""

    def asking_name(self, dry_run: str) -> list[str]:
        """A command whose first line of output names it and its release."""

    def including(self, path: Path) -> list[str]:
        """nvcc's flags for a header that comes before cuda_runtime.h."""

    def listing_folders(self) -> list[str]:
        """Return nvcc's flags for a log that lists the folders of the header search."""

    def listed_folders(self, log: str) -> tuple[list[str], str]:
        """Return the folders that were searched, and the log without their list."""

    def passing_through(self) -> list[str] | None:
        """Those with which it leaves preprocessed text as it is, if it can."""

    def respelled(self, text: bytes, spell: Callable[[str], str]) -> bytes:
        """Its output with LF, and with one spelling for each path."""

    def entered(self, text: bytes) -> set[str]:
        """The files that respelled output says it read."""


class Gcc(NamedTuple):
    """Or Clang, which takes the same flags."""

    ccbin: str | None
    cure: str = "Install g++ in a release that it supports, or name one with --ccbin"
    grid_constant: bytes = b"__attribute__((grid_constant))"

    @property
    def sought(self) -> str:
        on_path = f"gcc on PATH ({os.environ.get('PATH', '')})"
        return self.ccbin or os.environ.get("NVCC_CCBIN") or on_path

    def flags(self) -> list[str]:
        return ["-ccbin", self.ccbin] if self.ccbin else []

    def variables(self, has_headers: bool = True) -> Mapping[str, str]:
        return {"LANGUAGE": "en"}  # Its messages are parsed.

    def asking_name(self, dry_run: str) -> list[str]:
        preprocessor = re.search(r"^#\$ (.+?) -.*probe\.cu", dry_run, re.MULTILINE)
        return [shlex.split(preprocessor[1])[0], "--version"] if preprocessor else []

    def including(self, path: Path) -> list[str]:
        return ["-Xcompiler", f"-include,{shlex.quote(str(path))}"]

    def listing_folders(self) -> list[str]:
        return ["-Xcompiler", "-Xpreprocessor,-v"]

    def listed_folders(self, log: str) -> tuple[list[str], str]:
        missing = filter(None, _LEFT_OUT.findall(log))  # They may be made later.
        listed = re.findall(r"(?m)^ (.+)", "".join(_SEARCH_LIST.findall(log)))
        return [*listed, *missing], _SEARCH_LIST.sub("", _LEFT_OUT.sub("", log))

    def passing_through(self) -> list[str] | None:
        return ["-Xcompiler", "-fpreprocessed"]

    def respelled(self, text: bytes, spell: Callable[[str], str]) -> bytes:
        return text

    def entered(self, text: bytes) -> set[str]:
        return set(map(text_of, set(re.findall(_ENTERED_FILE, text))))
