"""What a launch needs to know of an array, whoever made it."""

from collections.abc import Callable, Sequence

from ..errors import Refusal

# DLPack and the array interface both call the legacy default stream 1, as the driver
# does. Unlike 0, it means the same to code built for per-thread default streams.
DEFAULT_STREAM = 1

READ_ONLY = "a read-only array"
TRACKED = "a tensor that autograd is tracking"


class Array:
    __slots__ = ("address", "contiguous", "device", "dtype", "locked", "stream")

    def __init__(
        self,
        address: int,
        dtype: str | None,
        device: int | None,
        contiguous: bool,
        locked: str | None,
        stream: Callable[[int], int] | int | None,
    ) -> None:
        self.address = address
        self.dtype = dtype  # NumPy's name for it; None fits every pointer
        self.device = device  # None until the driver is asked
        self.contiguous = contiguous
        self.locked = locked  # why a kernel must not write to it
        # Its library's current stream on a device, or the stream that made it.
        self.stream = stream


class Borrowed(Array):
    """An array whose library cannot be told to wait for the kernel.

    Holding `lease` stops that library from reusing the memory.
    """

    __slots__ = ("lease",)
    lease: object


def is_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    """Whether the elements, each `step` wide, are in C order with no gaps."""
    if 0 in shape:
        return True
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != step:
            return False
        step *= extent
    return True


def not_on_gpu(place: str, way_out: str = "copy it to the GPU") -> Refusal:
    return Refusal(TypeError, f"an array in {place} memory", way_out)
