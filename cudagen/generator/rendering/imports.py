"""The names that generated code needs for itself, which give way to the user's."""

from collections.abc import Iterable

from ..names import unused

FORMAT = 1

_HOMES = {
    "__future__": ["annotations"],
    "builtins": ["complex", "globals", "object", "str", "tuple"],
    "enum": ["IntEnum"],
    "typing": ["Final", "overload"],
    ".declare": [
        "Struct",
        "Variable",
        "cubin",
        "declare_folder",
        "declare_module",
        "declare_package",
        "ptx",
    ],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


class Imports:
    def __init__(self, users: Iterable[str], runtime: str | None, depth: int) -> None:
        """`depth` is how many folders down in its package the file lies."""
        self._taken = set(users)
        self._runtime = "." * (depth + 1) + runtime if runtime else "cudagen.runtime"
        self._aliases: dict[str, str] = {}

    def local(self, name: str) -> str:
        """A name for a variable of our own."""
        name = unused(name, self._taken)
        self._taken.add(name)
        return name

    def __call__(self, name: str) -> str:
        """Import a name; any that has no other home is one of the runtime's hints."""
        if name not in self._aliases:
            self._aliases[name] = self.local(name)
        return self._aliases[name]

    def statements(self) -> str:
        lines: dict[str, list[str]] = {home: [] for home in (*_HOMES, ".hints")}
        for name, alias in sorted(self._aliases.items()):
            home = _HOME_OF.get(name, ".hints")
            if alias != name or home != "builtins":
                lines[home].append(name if alias == name else f"{name} as {alias}")
        groups = [
            ["__future__"],
            ["builtins", "enum", "typing"],
            [".declare", ".hints"],
        ]
        return "\n\n".join(
            "\n".join(
                f"from {self._runtime * home.startswith('.')}{home} "
                f"import {', '.join(lines[home])}"
                for home in group
                if lines[home]
            )
            for group in groups
            if any(lines[home] for home in group)
        )
