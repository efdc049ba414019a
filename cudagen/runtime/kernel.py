"""The objects that stand for kernels in a module."""

from typing import Any

from .errors import suggest
from .launchable import Call, Launchable
from .native import Shortcuts
from .signature import Param


class Kernel(Shortcuts, Launchable[Call]):
    # Where targets differ, `symbol` and `params` are those of the lowest.

    @property
    def symbol(self) -> str:
        return self._entries()[0].symbol

    @property
    def params(self) -> tuple[Param, ...]:
        return self._entries()[0].signature.params

    def __repr__(self) -> str:
        return f"<kernel {self._label}{self._entries()[0].signature}>"


class Family(Shortcuts, Launchable[Call]):
    # Overloads and template instances under one name. A call picks its member.

    @property
    def members(self) -> tuple[Kernel[Call], ...]:
        return tuple(dict.fromkeys(map(self._module._member, self._entries())))

    def of(self, *arguments: str | int) -> Kernel[Call]:
        """The instance with these template arguments, as in `fill.of("float", 4)`."""
        return self._instance(f"{self.name}<{', '.join(map(str, arguments))}>")

    def _instance(self, name: str) -> Kernel[Any]:
        from .spelling import canonical

        wanted, entries = canonical(name), self._entries()
        found = {
            self._module._member(entry): None
            for entry in entries
            if wanted in map(canonical, [entry.name, *entry.row.get("aliases", ())])
        }
        if len(found) == 1:
            return next(iter(found))
        if found:
            raise KeyError(f"{name} is overloaded; pick from {self._label}.members")
        raise KeyError(
            f"{self._label} has no instance {name}"
            f"{suggest(name, (entry.name for entry in entries)) or '.'} "
            "The `instantiate` setting adds instances."
        )

    def __repr__(self) -> str:
        return f"<family {self._label} of {len(self.members)}>"
