"""`Array` describes one array argument, and `Library` the library that made it."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from ..errors import NoMemory, Refusal
from .dtypes import item_size

# DLPack and the array interface both call the legacy default stream 1, as the driver
# does. Unlike 0, it means the same to code built for per-thread default streams.
DEFAULT_STREAM = 1

# The values of `Array.locked`, worded for messages.
READ_ONLY = "a read-only array"
TRACKED = "a tensor that autograd is tracking"
COPIED = "a copy, which its library made for DLPack"

# The values of `Array.memory`. Every GPU can reach managed and pinned host memory.
DEVICE, MANAGED, HOST = "device", "managed", "host"

_RECORDS = "-byte record"  # ends the name of a structured dtype

# A function, and what it must return for a plan to apply.
Guard = tuple[Callable[[], object], object]


class Array:
    """What the runtime knows of one array argument, whichever library made it.

    Each `Check` of a pointer names one of these attributes.
    """

    memory = DEVICE
    # Two arrays can overlap only if they are in the same address space. None is the
    # space that the host and CUDA share. Each wgpu buffer is a space of its own, as is
    # the storage of each of torch's meta tensors.
    space: object = None
    # The strides count elements. They are None for a contiguous array, and empty if
    # one is not a whole number of elements.
    strides: Sequence[int] | None = None
    source: Any = None  # the object that it was read from, if `of` has recorded that
    record: Any = None  # NumPy's structured dtype, if the elements are records
    negated = False  # It is a lazily negated or conjugated view of its memory.
    # It has no memory yet, so its address shows only its alignment.
    is_abstract = False
    is_new = False  # The call has allocated it.
    fill: float | None = None  # what the call sets it to, before the kernel starts
    # The memory that it really covers, if `raw` or `strided` hides its dtype or gaps.
    footprint: "Array | None" = None
    # The stream that made it, if its library has no current stream.
    stream: int | None = None
    # What to keep alive until the kernel is done, if the array's library cannot be made
    # to wait for the kernel.
    lease: Any = None
    whole: "Array | None" = None  # the array that `sliced` took it from

    def __init__(
        self,
        address: int,
        dtype: str | None,
        shape: Sequence[int],
        device: Any,
        contiguous: bool,
        locked: str | None,
        library: "Library | None",
    ) -> None:
        self.address, self.shape, self.contiguous = address, shape, contiguous
        self.dtype = dtype  # NumPy's name for it; None fits every pointer
        self.device = device  # a device's `id`; None until the back end looks it up
        self.locked = locked  # why a kernel must not write it; None if it may
        self.library = library

    @staticmethod
    def abstract(dtype: str | None, shape: Sequence[Any]) -> "Array":
        """Describe an array that has no memory yet, as contiguous and aligned."""
        array = Array(0, dtype, shape, None, True, None, None)
        array.is_abstract = True
        return array

    def of(self, source: object) -> Self:
        """Note the object that this array was read from, and return self."""
        self.source = source
        return self

    def sliced(self, index: int) -> "Array":
        """Describe one slice along the first axis."""
        stride, *strides = self.strides or contiguous_strides(self.shape)
        part = copy.copy(self)
        part.address = self.address + index * stride * item_size(str(self.dtype))
        part.shape, part.strides = self.shape[1:], self.strides and tuple(strides)
        part.whole, part.source = self.whole or self, None
        part.footprint = self.footprint and self.footprint.sliced(index)
        return part

    @property
    def writable(self) -> bool:
        return not self.locked

    @property
    def record_size(self) -> int | None:
        """The bytes in each element, if the dtype is a structured one."""
        size, found, _ = (self.dtype or "").partition(_RECORDS)
        return int(size) if found else None


class Library:
    """An array library that cudagen has an adapter for: torch, CuPy or Numba.

    Its arrays are read directly, and it allocates and copies on its own current stream.
    """

    name: ClassVar[str]
    # Advice for an array that is in host memory.
    way_to_gpu: ClassVar[str] = "copy it to the GPU"

    array_class: type

    # An adapter sets those of the following functions that its library supports.
    # Returns the handle of its current stream on a device.
    raw_stream: Callable[[int], int] | None = None
    # Returns an array's address. Plans call it, so it should need no Python frame.
    address_of: Callable[[Any], int] | None = None
    # Sets every element of an array to a number. If this is None, the driver does the
    # filling.
    fill: Callable[[Any, float], object] | None = None
    # Copies its second array into its first. Without it, the driver copies.
    assign: Callable[[Any, Any], object] | None = None
    # Takes a sequence of its arrays, and tells the library that a kernel changes them.
    note_write: Callable[[Any], object] | None = None
    # Given a call's arguments, names the part of the library that must see the call,
    # such as autograd.
    handler_for: Callable[[Sequence[Any]], str | None] | None = None

    @abstractmethod
    def read(self, array: Any) -> Array:
        """Describe one of its arrays, or raise a Refusal."""

    @abstractmethod
    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        """Return a new contiguous array, on the device of `like`."""

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """Return a contiguous copy."""

    def read_layout(self, array: Any) -> Array | None:
        """Describe an array that has a layout but no memory, for `explain`."""
        return None

    def wants_determinism(self) -> bool:
        """Return whether the user has turned on the library's deterministic mode."""
        return False

    def report_nondeterminism(self, problem: str) -> None:
        """Raise or warn, as the library's own operations would."""

    # Only plans use the methods below.

    def allocation(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        """Return a quick equivalent of `allocate`: a function and its arguments."""
        return self.allocate, self.allocate(like, (0,), dtype), shape, dtype

    def guards(self, like: Any, is_outermost: bool) -> list[Guard]:
        """Return the guards under which a call's plan may run.

        `is_outermost` is false if the library's own autograd or dispatcher makes the
        call.
        """
        return []

    def autocast_guards(self, like: Any) -> list[Guard]:
        """Return guards that hold until the library's autocast mode changes."""
        return []

    def plannable(self, array: Any) -> bool:
        """Return whether a plan can read every array of this one's type and dtype."""
        return True

    def native_helpers(self, array: Any) -> tuple[object, ...]:
        """Return the objects that a plan needs to read such an array."""
        return ()


def records(size: int) -> str:
    """Name a structured dtype by its size. A record of one byte is just a byte."""
    return f"{size}{_RECORDS}" if size > 1 else "void8"


def is_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    """Return whether elements that are `step` wide are in C order, with no gaps."""
    if 0 in shape:
        return True
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != step:
            return False
        step *= extent
    return True


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the strides, in elements, of a C-contiguous array of this shape."""
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


def in_elements(strides: Sequence[int], item_size: int) -> tuple[int, ...]:
    """Convert strides from bytes to elements. Return () if any is fractional."""
    whole = not any(stride % item_size for stride in strides)
    return tuple(stride // item_size for stride in strides) if whole else ()


def not_on_gpu(place: str, way_out: str = "copy it to the GPU") -> Refusal:
    return Refusal(TypeError, f"an array in {place} memory", way_out)


def is_view(kind: type) -> bool:
    """Return whether this is `View`, the class that `raw` and `strided` return.

    It compares names, so that a standalone runtime accepts another runtime's views.
    """
    return kind.__name__ == "View" and kind.__module__.endswith(".arrays.views")


def is_tracer(kind: type) -> bool:
    """Return whether this is a class of JAX's tracers, without importing JAX."""
    bases = kind.__mro__
    return any(b.__name__ == "Tracer" and b.__module__.startswith("jax") for b in bases)


def refuse_tracer(value: object) -> None:
    if is_tracer(type(value)):
        raise NoMemory(
            TypeError,
            "a JAX tracer, which has no memory and no value",
            "launch outside jax.jit, jax.grad and jax.vmap, or call it as a function",
        )
