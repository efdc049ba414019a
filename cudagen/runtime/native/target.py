"""What a back end's loaded kernel must provide, for its launches to get plans."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..arrays.array import Array
from ..config import Config
from ..schema.description import Needs
from ..types.signature import Signature
from .slots import Ranges, Slot


class ProgramSpec(NamedTuple):
    """The arithmetic that a plan replays, as a tracer's `Program` packs it."""

    registers: tuple[float, ...] = ()  # their initial values
    instructions: tuple[tuple[str, int, int, int], ...] = ()  # (name, target, a, b)


class DriverFields(NamedTuple):
    """What the C extension needs to start a kernel without Python."""

    function: int  # the CUfunction
    context: int  # the CUcontext that it is loaded in
    # The addresses of the driver's functions:
    launch: int
    launch_ex: int
    get_context: int
    get_device: int
    push_context: int
    pop_context: int
    is_capturing: int  # 0 unless a launch that a graph captures needs the slow path
    # Whether `dependent=` and `carveout=` have any effect:
    can_wait: bool
    has_carveout: bool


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
        """Return the handles and the driver's functions that the C extension needs."""

    @abstractmethod
    def python_plan(
        self, slots: list[Slot], program: ProgramSpec, otherwise: Callable[..., None]
    ) -> Callable[..., None] | None:
        """Make a plan in Python, which hands what it cannot take to `otherwise`."""
