"""The runtime's exceptions, and the helpers that word its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CudaError(RuntimeError):
    """The CUDA driver failed, or this GPU cannot run this code.

    The message names the cause and the fix. A wrong argument raises `TypeError`,
    `ValueError` or `OverflowError` instead, before anything is launched.

    Example:
        ```python
        try:
            ops.scale.forall(n)(n, 2.0, x, y)
        except cudagen.CudaError as error:
            print(error)
        ```
    """


class KernelFault(Exception):
    """A kernel did something wrong, and the emulator or `verify` saw it.

    The message names the access, its line in the source, and the thread.

    Attributes:
        kind: The emulator finds `"bounds"`, `"alignment"`, `"const"`, `"race"`,
            `"hang"` and `"trap"`. `verify` also finds `"unwritten"`,
            `"uninitialised"`, `"gradient"` and `"mismatch"`.
        file: The source file that has the fault, or None if that is unknown.
        line: The number of its line, or None.
        sizes: From `verify`, the contract's sizes in the call that has the fault.

    Example:
        ```python
        with cudagen.emulate(), pytest.raises(cudagen.KernelFault) as caught:
            ops.shift(np.ones(1000, "float32"))
        assert caught.value.kind == "bounds"
        ```
    """

    __module__ = "cudagen"  # Tracebacks and pickles use the public name.

    def __init__(
        self,
        message: str,
        kind: str = "",
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind, self.file, self.line = kind, file, line
        self.sizes: dict[str, int] = {}


class Refusal(Exception):
    """A value does not fit its C++ type. Users never see this exception.

    It is raised where the value is read. Each enclosing struct and parameter adds its
    name with `within`, and `error` then makes the exception that users get. So an
    accepted call spends no time on building a message.
    """

    def __init__(self, kind: type[Exception], got: str, way_out: str = "") -> None:
        """Record the exception's type, what was passed, and how to fix it."""
        self.kind, self.got, self.way_out = kind, got, way_out
        self.path = self.ctype = ""

    def within(self, step: str, ctype: str) -> "Refusal":
        """Add the parameter, field or index that holds the value."""
        self.path = step + self.path
        self.ctype = self.ctype or ctype
        return self

    def error(self, owner: str) -> Exception:
        """Return the exception for users. `owner` names the kernel or struct."""
        message = f"{owner}: {self.path} is `{self.ctype}` but got {self.got}"
        return self.kind(f"{message}; {self.way_out}" if self.way_out else message)


class NoMemory(Refusal):
    """An array has no memory. A launch refuses it, but a traced function takes it."""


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
    """Put "a" or "an" before a noun."""
    vowel = noun[0].lower() in "aeiou" and not noun.startswith("uint")
    return f"{'an' if vowel else 'a'} {noun}"


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, as in "1 argument" or "2 arguments"."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def describe(value: object) -> str:
    """Name a value's type, as in "a float", for the "but got" of a message."""
    return "None" if value is None else with_article(type(value).__name__)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return "; did you mean ...?" with the nearest known names, if any is near."""
    from difflib import get_close_matches  # Only a failure needs it.

    nearest = get_close_matches(name, sorted(set(known)), cutoff=0.5)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""
