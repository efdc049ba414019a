"""What a launch needs to know of an array, and a call of the library that made it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from ..errors import NoMemory, Refusal

# DLPack and the array interface both call the legacy default stream 1, as the driver
# does. Unlike 0, it means the same to code built for per-thread default streams.
DEFAULT_STREAM = 1

READ_ONLY = "a read-only array"
TRACKED = "a tensor that autograd is tracking"
COPIED = "a copy, which its library made for DLPack"

# Every device can reach managed memory, and host memory that is pinned.
DEVICE, MANAGED, HOST = "device", "managed", "host"

_RECORDS = "-byte record"


class Array:
    """What the runtime knows of one array argument, whichever library made it.

    A `Check` names one of these attributes.
    """

    memory = DEVICE
    # Arrays can overlap only if they are in the same space. None is the one that the
    # host and CUDA share; a wgpu buffer, or a meta tensor's storage, is its own.
    space: object = None
    # In elements. None if it is contiguous, and empty if they are no whole numbers.
    strides: Sequence[int] | None = None
    source: Any = None  # the object that it was read from; only a function notes this
    record: Any = None  # NumPy's structured dtype, if the elements are records
    negated = False  # It is a lazily negated or conjugated view of its memory.
    is_abstract = (
        False  # It has no memory yet, so its address tells only its alignment.
    )
    is_new = False  # The call has allocated it.
    fill: float | None = None  # what the call sets it to, before the kernel starts
    # The memory that it really covers, where a waiver hides its dtype or its gaps.
    footprint: Array | None = None
    stream: int | None = None  # the one that made it, if it has no `library`
    lease: Any = None  # is held until the kernel is done, if its owner cannot wait

    def __init__(
        self,
        address: int,
        dtype: str | None,
        shape: Sequence[int],
        device: Any,
        contiguous: bool,
        locked: str | None,
        library: Library | None,
    ) -> None:
        self.address, self.shape, self.contiguous = address, shape, contiguous
        self.dtype = dtype  # NumPy's name for it; None fits every pointer
        self.device = device  # a device's `id`; None until its back end is asked
        self.locked = locked  # why a kernel must not write to it
        self.library = library

    @staticmethod
    def abstract(dtype: str | None, shape: Sequence[Any]) -> Array:
        """One that has no memory yet, and will be contiguous and aligned."""
        array = Array(0, dtype, shape, None, True, None, None)
        array.is_abstract = True
        return array

    def of(self, source: object) -> Array:
        self.source = source
        return self

    @property
    def writable(self) -> bool:
        return not self.locked

    @property
    def record_size(self) -> int | None:
        size, found, _ = (self.dtype or "").partition(_RECORDS)
        return int(size) if found else None


class Library:
    """One that cudagen knows well. It works on its own current stream."""

    name: ClassVar[str]
    way_to_gpu: ClassVar[str] = "copy it to the GPU"
    # Python source for each fact that checks name, of an array `{a}`. It may use
    # `library`, which is this object. Calls with its arrays get no plan without them.
    facts: ClassVar[Mapping[str, str]] = {}

    array_class: type
    # The handle of its current stream on a device, if it has such a thing.
    raw_stream: Callable[[int], int] | None = None

    @abstractmethod
    def read(self, array: Any) -> Array: ...

    @abstractmethod
    def allocate(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        """A contiguous array, on the device of `like`."""

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """A contiguous copy."""

    # For plans: an array's address, with no Python frame.
    address_of: Callable[[Any], int] | None = None
    # Called with an array and a number. Without it, the driver fills.
    fill: Callable[[Any, float], object] | None = None
    # Called with a sequence of the arrays that a kernel is about to change.
    note_write: Callable[[Any], object] | None = None
    # Given a call's arguments, it tells who in its framework must see the call, if any.
    audience: Callable[[Sequence[Any]], str | None] | None = None

    def read_layout(self, array: Any) -> Array | None:
        """Describe an array that has a layout but no memory, for `explain`."""
        return None

    def wants_determinism(self) -> bool:
        """Return whether its user has asked for the same bits in every run."""
        return False

    def report_nondeterminism(self, problem: str) -> None:
        """Raise or warn, as the library's own operations would."""

    def allocation(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        """For plans: a function that does `allocate` quickly, and its arguments."""
        return self.allocate, self.allocate(like, (0,), dtype), shape, dtype

    def guards(self, like: Any, is_outermost: bool) -> list[tuple[Any, object]]:
        """For plans: functions, and what each must return for a call to be a plain one.

        A call is not outermost if the library's own autograd or dispatcher makes it.
        """
        return []

    def plannable(self, array: Any) -> bool:
        """Whether `facts` hold for every array of its type and dtype."""
        return True

    def native_helpers(self, array: Any) -> tuple[object, ...]:
        """What its reader in the C extension is made from, if it has one."""
        return ()


def records(size: int) -> str:
    """The name of a structured dtype. Single bytes are only bytes."""
    return f"{size}{_RECORDS}" if size > 1 else "void8"


def is_contiguous(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    """Whether the elements, each `step` wide, are in C order with no gaps."""
    if 0 in shape:
        return True
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != step:
            return False
        step *= extent
    return True


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * shape[axis + 1]
    return tuple(strides)


def in_elements(strides: Sequence[int], item_size: int) -> tuple[int, ...]:
    whole = not any(stride % item_size for stride in strides)
    return tuple(stride // item_size for stride in strides) if whole else ()


def not_on_gpu(place: str, way_out: str = "copy it to the GPU") -> Refusal:
    return Refusal(TypeError, f"an array in {place} memory", way_out)


def is_view(kind: type) -> bool:
    # By name, so that a standalone package accepts another copy's views.
    return kind.__name__ == "View" and kind.__module__.endswith(".arrays.views")


def is_tracer(kind: type) -> bool:
    bases = kind.__mro__
    return any(b.__name__ == "Tracer" and b.__module__.startswith("jax") for b in bases)


def refuse_tracer(value: object) -> None:
    if is_tracer(type(value)):
        raise NoMemory(
            TypeError,
            "a JAX tracer, which has no memory and no value",
            "launch outside jax.jit, jax.grad and jax.vmap, or call it as a function",
        )
