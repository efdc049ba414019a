"""What the emulator raises: for PTX that it cannot read, and for a faulty kernel."""

from typing import NamedTuple

Dimensions = tuple[int, int, int]

BOUNDS, ALIGNMENT, CONST = "bounds", "alignment", "const"
RACE, HANG, TRAP = "race", "hang", "trap"


class PtxError(ValueError):
    """The PTX is malformed or cut short."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line} of the PTX: {problem}")
        self.line = line


class UnsupportedError(NotImplementedError):
    """The PTX is valid, but uses something that the emulator lacks."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} cannot be emulated")
        self.what = what


class Site(NamedTuple):
    """Where an instruction is."""

    function: str
    position: int  # among that function's instructions
    line: int  # of the PTX
    # Its file and line in the source, and then the file and line of each call that it
    # was inlined at. It is empty unless the PTX has line information.
    sources: tuple[tuple[str, int], ...]


class Culprit(NamedTuple):
    """One thread's part in a fault."""

    action: str  # as in "reads x[1000]"
    site: Site | None
    thread: Dimensions
    block: Dimensions


class Fault(Exception):
    """A kernel did something that is wrong on every GPU."""

    def __init__(
        self, kind: str, problem: str, *culprits: Culprit, array: str = ""
    ) -> None:
        """Make a fault. `problem` is worded to follow the kernel's name.

        A race has two culprits. `array` names the argument that was overrun, if any.
        """
        super().__init__(problem)
        self.kind, self.problem, self.culprits = kind, problem, culprits
        self.array = array


class LaneFault(Exception):
    """A fault on its way to the scheduler, which adds its instruction and thread."""

    def __init__(
        self,
        kind: str,
        lane: int,
        action: str,
        reason: str = "",
        earlier: tuple[str, Site | None, int] | None = None,
        array: str = "",
    ) -> None:
        """Make a fault. For a race, `earlier` is the other (action, site, thread)."""
        super().__init__(action + reason)
        self.kind, self.lane, self.action, self.earlier = kind, lane, action, earlier
        self.array = array
