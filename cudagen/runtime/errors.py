"""What a failed launch raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CudaError(RuntimeError):
    """The driver failed, or cannot run this code. Says the cause and the fix."""


class Refusal(Exception):
    """A value that does not fit its C++ type.

    It is raised where the value is read, and learns its place on the way out, so an
    accepted call pays nothing for a good message.
    """

    def __init__(self, kind: type[Exception], got: str, way_out: str = "") -> None:
        self.kind, self.got, self.way_out = kind, got, way_out
        self.path = self.ctype = ""

    def within(self, step: str, ctype: str) -> "Refusal":
        """Add the parameter, field or index that holds the value."""
        self.path = step + self.path
        self.ctype = self.ctype or ctype
        return self

    def error(self, owner: str) -> Exception:
        message = f"{owner}: {self.path} is `{self.ctype}` but got {self.got}"
        return self.kind(f"{message}; {self.way_out}" if self.way_out else message)


class NoMemory(Refusal):
    """An array that no launch can take, but a function that is being traced can."""


@contextmanager
def refusals_of(owner: str, parameter: str, ctype: str) -> Iterator[None]:
    """Turn a Refusal into the error for a parameter of this name and type."""
    try:
        yield
    except Refusal as refusal:
        raise refusal.within(parameter, ctype).error(owner) from None


@contextmanager
def refusals_about(owner: str, argument: str) -> Iterator[None]:
    """Turn a Refusal into the error for an argument, whatever its parameter's type."""
    try:
        yield
    except Refusal as refusal:
        message = f"{owner}: {argument} is {refusal.got}; {refusal.way_out}"
        raise refusal.kind(message) from None


def with_article(noun: str) -> str:
    vowel = noun[0].lower() in "aeiou" and not noun.startswith("uint")
    return f"{'an' if vowel else 'a'} {noun}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def describe(value: object) -> str:
    """The kind of a value, for the "but got" of a message."""
    return "None" if value is None else with_article(type(value).__name__)


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known ones."""
    nearest = get_close_matches(name, sorted(set(known)), cutoff=0.5)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""
