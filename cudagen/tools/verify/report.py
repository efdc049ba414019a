"""What `cudagen.verify` returns."""

from collections.abc import Sequence
from math import floor
from typing import NamedTuple

from ...runtime.errors import counted


class VerificationReport(NamedTuple):
    """What `cudagen.verify` tried, when it found no fault.

    Attributes:
        function: The function's name, such as `"ops.scale"`.
        calls: How many calls ran.
        coverage: The fraction of the instructions that ran, from 0 to 1. It is None
            for a call on a GPU.
        unchecked: Each check that was inconclusive, and why.
        unverified: Each member that no call could verify, and why.

    Example:
        ```python
        report = cudagen.verify(ops.scale)
        assert report.coverage > 0.9 and not report.unverified
        ```
    """

    function: str
    calls: int
    coverage: float | None
    unchecked: Sequence[str] = ()
    unverified: Sequence[str] = ()

    @property
    def summary(self) -> str:
        """The report in one line, without the function's name."""
        text = counted(self.calls, "call")
        if self.coverage is not None:
            text += f", {floor(100 * self.coverage)}% of instructions"
        return (
            f"{text}; not checked: {'; '.join(self.unchecked)}"
            if self.unchecked
            else text
        )

    def __repr__(self) -> str:
        return "\n".join([f"{self.function}: {self.summary}", *self.unverified])
