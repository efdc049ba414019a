"""The arrays that a kernel is given, and the addresses at which it sees them.

Each buffer lies in the middle of its own *region* of 2**40 addresses. So even an
address far out of bounds tells which array it came from, and no overrun lands in
another array.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

Values = NDArray[Any]

REGION_BITS = 40
ALLOCATION_ALIGNMENT = 256

# Region numbers. Lower regions are left empty, since real host addresses fall there.
SHARED, LOCAL, PARAMETERS, FUNCTIONS, GRID_BARRIER = range(0x200, 0x205)
FIRST_ARGUMENT = 0x1000
FIRST_VARIABLE = 0x10000
FIRST_HELD = 0x200000  # for arrays that a variable points to

# Each launch takes fresh regions, so a pointer kept from an earlier launch hits no
# array.
_ARGUMENT_REGIONS = cycle(range(FIRST_ARGUMENT, FIRST_VARIABLE))


def middle_of(region: int) -> int:
    """Return the address at which a region's buffer starts."""
    return region << REGION_BITS | 1 << REGION_BITS - 1


class Argument(NamedTuple):
    """A host array that a kernel may use."""

    name: str
    array: Values  # of any dtype and strides
    is_writable: bool
    misalignment: int = 0  # its first element's offset from a multiple of 256 bytes
    is_new: bool = False  # Nothing has written it yet.
    # A phantom is too large to allocate, so `array` only repeats one element. Every
    # load gives that element, and stores are dropped.
    is_phantom: bool = False

    @property
    def start(self) -> int:
        return int(self.array.ctypes.data)

    def span(self) -> tuple[int, int]:
        """Return the host addresses of its first byte and of the one past its last."""
        if self.is_phantom:
            return self.start, self.start + self.array.nbytes
        return byte_bounds(self.array) if self.array.size else (self.start, self.start)

    def element_at(self, host_address: int) -> str:
        """Name the element at an address, even one that is outside the array."""
        array, rest = self.array, host_address - self.start
        if not array.ndim:
            return f"{self.name}[{rest // array.itemsize}]" if rest else self.name
        strides = array.strides
        # NumPy's own strides are arbitrary for lengths of 0 and 1.
        if array.flags.c_contiguous or self.is_phantom:
            lengths = [length or 1 for length in array.shape]
            strides = tuple(
                array.itemsize * prod(lengths[axis + 1 :]) for axis in range(array.ndim)
            )
        index = [0] * array.ndim
        axes = [axis for axis in range(array.ndim) if strides[axis]]
        for axis in axes:
            if strides[axis] < 0:  # Count from the lowest address.
                rest -= strides[axis] * (array.shape[axis] - 1)
        for axis in sorted(axes, key=lambda axis: -abs(strides[axis])):
            steps, rest = divmod(rest, abs(strides[axis]))
            index[axis] = steps if strides[axis] > 0 else array.shape[axis] - 1 - steps
        return f"{self.name}[{', '.join(map(str, index))}]"


class Buffer:
    """The memory of one argument, or of several that overlap."""

    def __init__(self, region: int, arguments: Sequence[Argument]) -> None:
        self.arguments = arguments
        self._start = min(each.span()[0] for each in arguments)
        self.size = max(each.span()[1] for each in arguments) - self._start
        first = arguments[0]
        offset = first.misalignment + self._start - first.start
        self.address = middle_of(region) + offset % ALLOCATION_ALIGNMENT
        self.is_phantom = first.is_phantom
        self.is_new = all(a.is_new for a in arguments)
        real_size = first.array.itemsize if self.is_phantom else self.size
        self.data = _bytes_at(self._start, real_size, owner=arguments)
        # Nonzero for each byte that has been stored to. It is kept only for a new
        # buffer, and only if stores are tracked.
        self.stored: Values | None = None
        self.store_site: int | None = None  # the number of the last store instruction
        # For a phantom: the site and offsets of each access, by "reads" or "writes".
        self.touched: dict[str, list[tuple[int, Values]]] = {}
        self.is_writable = any(each.is_writable for each in arguments)
        # Whether each byte may be read, and written. None if that is the same for all
        # bytes.
        self.readable = self._mask_of(arguments)
        self.writable = self.readable
        if self.is_writable and not all(each.is_writable for each in arguments):
            self.writable = self._mask_of([a for a in arguments if a.is_writable])

    @classmethod
    def of_bytes(
        cls, region: int, name: str, data: Values, is_writable: bool
    ) -> "Buffer":
        """Make the buffer of one contiguous array, such as a variable."""
        return cls(region, [Argument(name, data, is_writable)])

    def address_of(self, argument: Argument) -> int:
        """Return the pointer that the kernel gets for one of its arguments."""
        return self.address + argument.start - self._start

    def unstored(self, argument: Argument) -> Values:
        """Return a mask of the elements of a new argument that were never stored to."""
        array = argument.array
        if self.stored is None or not array.size:
            return np.ones(array.shape, bool)
        first = self.stored[argument.start - self._start :]
        shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
        return np.asarray(~as_strided(first, shape, strides).any(axis=-1))

    def locate(self, offset: int) -> tuple[Argument, str]:
        """Return the argument that is nearest to a byte, and that element's name."""
        host = self._start + offset

        def distance(argument: Argument) -> int:
            low, high = argument.span()
            return max(low - host, host - high + 1, 0)

        nearest = min(self.arguments, key=distance)
        return nearest, nearest.element_at(host)

    def _mask_of(self, arguments: Sequence[Argument]) -> Values | None:
        for each in arguments:
            is_dense = each.array.flags.c_contiguous or each.array.flags.f_contiguous
            if each.is_phantom or (is_dense and each.array.nbytes == self.size):
                return None
        mask = np.zeros(self.size, bool)
        for each in arguments:
            array, first = each.array, mask[each.start - self._start :]
            if array.size:
                shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
                as_strided(first, shape, strides)[...] = True
        return None if mask.all() else mask


def lay_out(
    arguments: Sequence[Argument], regions: Iterator[int] = _ARGUMENT_REGIONS
) -> tuple[list[Buffer], list[int]]:
    """Return buffers for some arrays, and the pointer that the kernel gets for each.

    Arrays that overlap share a buffer, so that their pointers compare as on a GPU.
    """
    groups: list[list[int]] = []
    for index, argument in enumerate(arguments):
        joined = [g for g in groups if any(_meet(argument, arguments[i]) for i in g)]
        groups = [group for group in groups if group not in joined]
        groups.append(sorted([index, *(i for group in joined for i in group)]))
    buffers, pointers = [], [0] * len(arguments)
    for group, region in zip(groups, regions, strict=False):
        buffers.append(Buffer(region, [arguments[index] for index in group]))
        for index in group:
            pointers[index] = buffers[-1].address_of(arguments[index])
    return buffers, pointers


def _meet(one: Argument, other: Argument) -> bool:
    if one.is_phantom or other.is_phantom:
        return False
    # An empty view can serve as a pointer to the end of another array.
    if not (one.array.size and other.array.size):
        (low, high), (other_low, other_high) = one.span(), other.span()
        return (
            low <= other_high and other_low <= high and bool(one.start and other.start)
        )
    try:
        return bool(np.shares_memory(one.array, other.array, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


class _HostMemory:
    def __init__(self, interface: dict[str, Any], owner: object) -> None:
        self.__array_interface__, self._owner = interface, owner


def view_of(
    address: int,
    shape: Sequence[int],
    strides: Sequence[int] | None,
    item_size: int,
    owner: object,
) -> Values:
    """Return host memory as an array of opaque items. It keeps `owner` alive."""
    if not all(shape):
        address, strides = address or np.empty(1).ctypes.data, None
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple(strides) if strides else None,
        "typestr": f"|V{item_size}",
    }
    return np.asarray(_HostMemory(interface, owner))


def _bytes_at(address: int, size: int, owner: object) -> Values:
    return view_of(address, (size,), None, 1, owner).view(np.uint8)
