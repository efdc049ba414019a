"""What a back end's loaded kernel must provide, for its launches to get plans."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ..arrays.array import Array
from ..config import Config
from ..schema.description import Needs
from ..types.signature import Signature
from .slots import Ranges
from .specs import DriverFields


class Target(ABC):
    """A loaded kernel that a plan can start with one call of the driver."""

    signature: Signature
    needs: Needs
    offsets: tuple[int, ...]  # of the kernel's own parameters, among the packed bytes
    ordinal: int  # of its GPU

    @abstractmethod
    def is_cooperative(self, config: Config) -> bool:
        """Return whether all blocks of this launch must run at once."""

    @abstractmethod
    def is_confined(self, arrays: Sequence[Array]) -> bool:
        """Return whether a launch with these arrays gets only a share of the GPU."""

    @abstractmethod
    def allowed_shapes(self, config: Config) -> tuple[Ranges, Ranges]:
        """Return the limits of every launch, and of a clustered or cooperative one."""

    @abstractmethod
    def driver_fields(self) -> DriverFields:
        """Return the handles and the driver's functions that a plan needs."""
