"""The macros that one compile defines, and which of them a declaration uses."""

import re
from collections import defaultdict
from collections.abc import Iterable

from ...model.module import Position
from .code import File, Macro


class Macros:
    def __init__(self, files: Iterable[File]) -> None:
        self.by_name: dict[str, list[Macro]] = defaultdict(list)
        for file in files:
            for macro in file.source.macros:
                if file.shows(macro.position.line):
                    self.by_name[macro.name].append(macro)

    def used_by(self, code: str, at: Position | None = None) -> dict[str, list[Macro]]:
        """Return the macros that `code` uses, and that those use, nearest first.

        Each name has the definitions that may be in force `at` that place.
        """
        found: dict[str, list[Macro]] = {}
        pending = [code]
        while pending:
            for word in re.findall(r"\w+", pending.pop(0)):
                if word in self.by_name and word not in found:
                    found[word] = self._in_force(word, at)
                    pending += (macro.body for macro in found[word])
        return found

    def texts_of(self, code: str, at: Position | None = None) -> list[str]:
        """Return `code`, and then the body of each macro that it uses."""
        used = self.used_by(code, at).values()
        return [code, *(macro.body for macros in used for macro in macros)]

    def declares_kernel(self, code: str) -> bool:
        return any("__global__" in text for text in self.texts_of(code))

    def _in_force(self, name: str, at: Position | None) -> list[Macro]:
        macros = self.by_name[name]
        if at is None:
            return macros
        above = [m for m in macros if m.position.file == at.file and m.position < at]
        return above[-1:] or [m for m in macros if m.position.file != at.file] or macros
