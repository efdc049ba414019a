"""What every back end does. The dispatcher knows back ends by this file alone.

A launch asks for four things in turn:

1. `Backend.place` picks the `Device`, from the arrays and the launch's options.
2. `Device.load` turns a build's images into a `Program`, once.
3. `Program.kernel` gives a `LoadedKernel`, once.
4. `LoadedKernel.prepare` checks the launch against the device, and returns a
   `PreparedLaunch`, whose `start` submits it.

A function's call also has the `Backend` read, copy, allocate and fill its arrays.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..arrays.array import Array
from ..arrays.tiling import Tiling
from ..config import Config
from ..schema.description import Dimensions, KernelInfo, VariableInfo
from ..schema.images import Image
from ..types.base import CType
from ..types.signature import Args, Arguments, Signature

# Takes a kernel's display name, device and stream, and returns a context manager that
# times the launch inside it. The device is None for a launch that runs on the host.
Timer = Callable[[str, Any, int], AbstractContextManager[None]]


class PreparedLaunch(Protocol):
    """A launch that has passed every check."""

    def start(self, timer: Timer | None) -> None:
        """Submit it, in order with the other work on its arrays."""


class LoadedKernel(Protocol):
    """One overload of a kernel, on one device."""

    def prepare(self, config: Config, arguments: Arguments) -> PreparedLaunch:
        """Check a launch, and raise if the device cannot run it. Nothing starts."""

    def limit(self, name: str, config: Config, arrays: Sequence[Array]) -> int:
        """Return a contract's `SMS`, `MAX_BLOCKS` or `MAX_CLUSTER_BLOCKS`."""
        raise TypeError(f"this back end has no {name}")


class Program(Protocol):
    """The image of a build that one device has loaded."""

    def holds(self, targets: Collection[str]) -> bool:
        """Return whether the image has the code that was built for these targets."""

    def kernel(self, info: KernelInfo, signature: Signature) -> LoadedKernel:
        """Find a kernel in the image."""

    def read(self, variable: VariableInfo, size: int, display_name: str) -> bytes:
        """Return a variable's bytes, once the device is idle."""
        raise TypeError("this back end has no variables")

    def write(
        self,
        variable: VariableInfo,
        data: bytes,
        display_name: str,
        arrays: Sequence[Array] = (),
    ) -> None:
        """Once the device is idle, write a variable. `data` may point to `arrays`."""
        raise TypeError("this back end has no variables")


class Device(Protocol):
    """A device that runs kernels. Each device has exactly one such object."""

    id: Hashable  # what `Array.device` and `Config.device` hold
    max_grid: Dimensions
    max_shared: int  # in bytes, for one block

    def __hash__(self) -> int:
        return id(self)

    @property
    def name(self) -> str:
        """The name of the device's model, by which tuned records are keyed."""

    def load(self, images: Sequence[Image], display_name: str) -> Program:
        """Load the best of a build's images. Errors name `display_name`."""

    def tensor_map_encoder(self, dtype: str) -> Callable[[int, Any], bytes]:
        """Return a function that encodes a map from an address and `Tiling.numbers`."""
        raise TypeError("this back end has no tensor maps")


def encode_tensor_map(device: Device, tiling: Tiling, address: int) -> bytes:
    """Return the bytes of a tensor map for the array at this address."""
    return device.tensor_map_encoder(tiling.dtype)(address, tiling.numbers())


class NewArray(NamedTuple):
    """An output or scratch array that a call needs."""

    keyword: str
    shape: tuple[int, ...]
    dtype: str
    is_output: bool
    pointer: CType | None  # the parameter that it fills


class Backend(Protocol):
    """Finds the device of a launch, and reads, allocates, copies and fills its arrays.

    `read`, `copy`, `assign` and `fill` refuse an array by raising `Refusal`, and
    `allocate` by raising TypeError. Their caller adds the function's name.
    """

    def read(self, value: Any) -> Array | None:
        """Describe an argument of a function, or return None if it is not an array."""

    def reach(self, array: Array) -> None:
        """Prepare a host array for a kernel, or raise `Refusal` if none can use it."""

    def place(self, arrays: Sequence[Array], config: Config) -> Device:
        """Choose a launch's device, and set `device` on the arrays that lack it."""

    def require_one_device(self, arguments: Arguments, config: Config) -> None:
        """Raise, naming the parameters, unless all arrays are where `place` chose."""

    def allocate(
        self,
        wanted: NewArray,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> Array:
        """Allocate an array on the device of the caller's `inputs` and `outputs`."""

    def copy(self, array: Array) -> Array:
        """Make a contiguous copy."""

    def assign(self, target: Array, source: Array) -> None:
        """Copy an array into another of the same shape and dtype."""

    def fill(self, array: Array, value: float) -> None:
        """Set every element."""

    def values_of(self, arrays: Mapping[str, Array]) -> dict[str, Any] | None:
        """Return NumPy views of a call's arrays of real numbers, if it is emulated."""
        return None

    def check_without_device(
        self, info: KernelInfo, signature: Signature, config: Config, args: Args
    ) -> None:
        """Make the checks of a launch that need no device, for `explain`.

        The launch's arrays may be anywhere, or have no memory at all.
        """
