"""What a loaded kernel must tell, for its launches to have plans."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from ..arrays.array import Array
from ..config import Config
from ..schema.description import Needs
from ..types.signature import Signature
from .slots import Ranges, Slot


class Target(ABC):
    """A loaded kernel that a plan can start with one call of the driver."""

    signature: Signature
    needs: Needs
    offsets: tuple[int, ...]  # of the kernel's own parameters
    ordinal: int  # of its GPU

    @abstractmethod
    def is_cooperative(self, config: Config) -> bool:
        """Return whether this launch is one whose blocks all run at once."""

    @abstractmethod
    def is_confined(self, arrays: Sequence[Array]) -> bool:
        """Return whether a launch with these arrays gets only a share of the GPU."""

    @abstractmethod
    def allowed_shapes(self, config: Config) -> tuple[Ranges, Ranges]:
        """Return the limits of every launch, and of a clustered or cooperative one."""

    @abstractmethod
    def driver_fields(self) -> dict[str, Any]:
        """Return the handles and the driver's functions that the C extension needs."""

    @abstractmethod
    def python_plan(
        self, slots: list[Slot], program: Any, otherwise: Callable[..., None]
    ) -> Callable[..., None] | None:
        """Make a plan in Python, which hands what it cannot take to `otherwise`."""
