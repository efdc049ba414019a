"""Loads, stores and atomic updates, with every access checked.

An access takes three steps:

1. Find the `Store`, or span of bytes, that each lane's address lies in: a buffer, or
   the wave's shared or local memory. Usually all lanes use the same `Store`.
2. Check bounds, alignment and permission to write, and get offsets into the `Store`.
3. Move the data, and check the access for races.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from .buffers import (
    FIRST_HELD,
    FIRST_VARIABLE,
    LOCAL,
    REGION_BITS,
    SHARED,
    Buffer,
    Values,
)
from .faults import ALIGNMENT, BOUNDS, CONST, LaneFault
from .races import Order, Record

GENERIC = "generic"
SHARED_WINDOW, LOCAL_WINDOW = SHARED << REGION_BITS, LOCAL << REGION_BITS
# From this bit up, an address of shared memory holds 1 + the rank of a block in the
# cluster, or 0 for the thread's own block.
RANK_SHIFT = 24
FIRST_LOCAL = 256  # Local addresses start here, so that 0 is never valid.

_WINDOWS = {"shared": np.uint64(SHARED_WINDOW), "local": np.uint64(LOCAL_WINDOW)}
_WIDEST = 32  # bytes in one access
_GAP = 256  # bytes between shared variables, so that an overrun hits no neighbour
_UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
_NEAR_NULL = 1 << REGION_BITS - 1

# A function that applies an atomic operation to memory, in lane order, and returns each
# lane's old value.
Update = Callable[[Values, Values, Values | slice], Values]


class Access(NamedTuple):
    """What an instruction does to memory, whichever lanes run it."""

    space: str  # generic, global, shared or local
    size: int  # of one element, in bytes
    count: int  # type: ignore[assignment]  # of elements
    site: int  # the instruction's number, for a race's message
    is_strong: bool = False  # It is atomic or volatile.

    @property
    def width(self) -> int:
        return self.size * self.count


class SharedLayout:
    """Where a kernel's shared variables lie. Unsized ones share the dynamic part."""

    def __init__(self) -> None:
        # Each variable's name and range of offsets, by its symbol
        self.variables: dict[str, tuple[str, range]] = {}
        self.static_size = 0  # as a GPU would count it
        self._end = _GAP

    def add(self, symbol: str, name: str, size: int, align: int) -> None:
        """Place a variable. With `align` 0, it does not count towards `static_size`."""
        if size and symbol not in self.variables:
            start = self._end + -self._end % max(align, 16)
            self.variables[symbol] = f"the shared {name}", range(start, start + size)
            self._end = start + size + _GAP
            self.static_size += -self.static_size % align + size if align else 0

    @property
    def dynamic_start(self) -> int:
        return self._end + -self._end % 1024


class Store:
    """Bytes that lanes read and write."""

    def __init__(
        self,
        data: Values,
        misalignment: int,
        record: Record | None,
        stored: Values | None = None,
    ) -> None:
        """Wrap `data`, whose address is `misalignment` bytes past a multiple of 8.

        Offsets count from that multiple, so they are aligned as the addresses are.
        `stored`, if given, marks what has been written: a write sets its bytes to 0xFF.
        """
        self.data, self._misalignment, self.record = data, misalignment, record
        self.stored = None if stored is None else Store(stored, misalignment, None)
        self._views: dict[int, tuple[Values, int]] = {}

    def items(self, offsets: Values, size: int, count: int) -> tuple[Values, Values]:
        """Return the store as items of `size` bytes, and `count` indices per offset."""
        if size not in self._views:
            skipped = -self._misalignment % size
            whole = max(len(self.data) - skipped, 0) // size * size
            view = self.data[skipped : skipped + whole].view(_UNSIGNED[size])
            self._views[size] = view, (self._misalignment + skipped) // size
        view, first = self._views[size]
        return view, _consecutive(
            offsets // size - first if first else offsets // size, count
        )

    def note_stored(self, offsets: Values, access: Access) -> None:
        if self.stored:
            view, indices = self.stored.items(offsets, access.size, access.count)
            view[indices] = np.iinfo(view.dtype).max


class BlindRead(NamedTuple):
    """A read of uninitialised memory."""

    action: str
    site: int
    thread: int  # its number within the launch


class _Part(NamedTuple):
    """The lanes of an access that go to one `Store`."""

    chosen: Values | slice  # which of the access's lanes
    store: Store
    offsets: Values


class Memory:
    """All the memory that a launch can reach."""

    def __init__(
        self,
        buffers: Mapping[int, Buffer],
        layout: SharedLayout,
        dynamic_shared: int,
        order: Order | None,
        poison: bytes,
        tracks_stores: bool,
    ) -> None:
        """Set up a launch's memory.

        `buffers` is keyed by region number (see `buffers.py`). `poison` is the pattern
        of bytes that fills new shared and local memory.
        """
        self._buffers, self.order, self._poison = buffers, order, poison
        self._stores: dict[int, Store] = {}
        self._tracks_stores = tracks_stores
        # The first uninitialised read of an array (key True), and of shared or local
        # memory (key False).
        self.blind_reads: dict[bool, BlindRead] = {}
        self.version = 0  # counts the instructions that have changed something
        start = layout.dynamic_start
        self._shared_variables = list(layout.variables.values())
        if dynamic_shared:
            dynamic = range(start, start + dynamic_shared)
            self._shared_variables.append(("the dynamic shared memory", dynamic))
        end = max((each.stop for _, each in self._shared_variables), default=0)
        self.shared_size = end + -end % 16  # for one block
        # For each offset in shared memory, the bytes from there to the end of its
        # variable. An extra last item is 0.
        self._room = np.zeros(self.shared_size + 1, np.int32)
        for _, extent in self._shared_variables:
            self._room[extent.start : extent.stop] = np.arange(len(extent), 0, -1)
        self._shared_record: Record | None = None

    def start_wave(self, numbers: range, block_lanes: int, cluster_blocks: int) -> None:
        """Give a wave's blocks their shared memory, and its lanes local memory."""
        self._block_lanes, self._cluster_blocks = block_lanes, cluster_blocks
        blocks, self._first_thread = len(numbers), numbers.start * block_lanes
        size = blocks * self.shared_size
        self._shared_starts = np.arange(blocks).repeat(block_lanes) * self.shared_size
        if self.order and size:
            if self._shared_record:
                self.order.records.remove(self._shared_record)
            self._shared_record = Record(
                self.order,
                size,
                cluster_blocks == 1,
                lambda offset: self._shared_name(offset % self.shared_size),
            )
        self._shared = Store(
            self._poisoned(size), 0, self._shared_record, self._blank(size)
        )
        # Indexed by (layer, lane, byte). Layer 0 is the data. If stores are tracked,
        # layer 1 marks the bytes that have been written.
        self._local_rows = np.zeros(
            (1 + self._tracks_stores, blocks * block_lanes, 0), np.uint8
        )
        self._local = Store(self._poisoned(0), 0, None)
        self.local_end = FIRST_LOCAL  # of the running function's frame

    def reserve_local(self, end: int) -> None:
        """Make each lane's local memory reach up to the address `end`."""
        layers, lanes, size = self._local_rows.shape
        if end - FIRST_LOCAL > size:
            grown = max(end - FIRST_LOCAL, 2 * size)
            grown += -grown % 16
            rows = np.zeros((layers, lanes, grown), np.uint8)
            rows[0] = self._poisoned(grown)
            rows[..., :size] = self._local_rows
            data, *stored = rows.reshape(layers, -1)
            self._local_rows, self._local = rows, Store(data, 0, None, *stored)

    def copy_local(self, lanes: Values, source: int, target: int, size: int) -> None:
        """Copy within each lane's local memory, as a call does with its arguments."""
        source, target = source - FIRST_LOCAL, target - FIRST_LOCAL
        rows = self._local_rows
        rows[:, lanes, target : target + size] = rows[:, lanes, source : source + size]

    def constant_regions(self) -> list[int]:
        """Return the regions of the module's `__constant__` variables."""
        variables = range(FIRST_VARIABLE, FIRST_HELD)
        return [
            r for r, b in self._buffers.items() if r in variables and not b.is_writable
        ]

    def constant_string(self, address: int) -> bytes | None:
        """Return the string at an address in a variable, or None for other memory."""
        if FIRST_VARIABLE <= (region := address >> REGION_BITS) < FIRST_HELD:
            buffer = self._buffers.get(region)
            if buffer and address >= buffer.address:
                text, end, _ = (
                    buffer.data[address - buffer.address :].tobytes().partition(b"\0")
                )
                return text if end else None
        return None

    def _poisoned(self, size: int) -> Values:
        pattern = np.frombuffer(self._poison, np.uint8)
        return np.tile(pattern, -(-size // len(pattern)))[:size]

    def _blank(self, size: int) -> Values | None:
        return np.zeros(size, np.uint8) if self._tracks_stores else None

    # Moving data

    def load(self, access: Access, lanes: Values, addresses: Values) -> Values:
        """Return unsigned items, with a row for each lane or one row for all."""
        parts = self._locate(access, lanes, addresses, is_write=False)
        for part in parts:
            self._note_blind_read(access, lanes, addresses, part)
        if len(parts) == 1:
            return self._load_part(access, lanes, parts[0])
        loaded = np.empty((len(lanes), access.count), _UNSIGNED[access.size])
        for part in parts:
            loaded[part.chosen] = self._load_part(access, lanes[part.chosen], part)
        return loaded

    def _note_blind_read(
        self, access: Access, lanes: Values, addresses: Values, part: _Part
    ) -> None:
        chosen, store, offsets = part
        is_array = store not in (self._shared, self._local)
        if not store.stored or is_array in self.blind_reads:
            return
        view, indices = store.stored.items(offsets, access.size, access.count)
        if (missing := ~view.take(indices)).any():
            index, item = divmod(int((missing != 0).argmax()), access.count)
            # `addresses` may hold a single address, which all lanes share.
            own = np.broadcast_to(addresses, lanes.shape)[chosen]
            address = int(own[index]) + item * access.size
            if window := _WINDOWS.get(access.space):
                address = address & 0xFFFFFFFF | int(window)
            thread = self._first_thread + int(lanes[chosen][index])
            self.blind_reads[is_array] = BlindRead(
                f"reads {self._name(address)}", access.site, thread
            )

    def _load_part(self, access: Access, lanes: Values, part: _Part) -> Values:
        _, store, offsets = part
        if record := store.record:
            pieces, owners = _pieces(record, access, lanes, offsets)
            record.read(pieces, owners, access.site, access.is_strong)
        view, indices = store.items(offsets, access.size, access.count)
        return view.take(indices)

    def store(
        self,
        access: Access,
        lanes: Values,
        addresses: Values,
        values: Values,
        is_announcement: bool = False,
    ) -> None:
        """Store a row of unsigned items for each lane.

        An *announcement* is checked like a store, but changes nothing: it stands for an
        asynchronous copy, which may land at any time until it is waited for.
        """
        values = np.broadcast_to(values, (len(lanes), access.count))
        for chosen, store, offsets in self._locate(access, lanes, addresses, True):
            own, record = lanes[chosen], store.record
            offsets = np.broadcast_to(offsets, own.shape)
            if record:
                record.narrow_to(access.width)
            size = record.grain if record else access.size
            view, indices = store.items(offsets, size, access.width // size)
            new = np.ascontiguousarray(values[chosen]).view(view.dtype).reshape(-1)
            indices, is_lost = indices.reshape(-1), None
            changes = view[indices] != new
            if not is_announcement:
                store.note_stored(offsets, access)
            if not is_announcement and changes.any():
                view[indices] = new
                is_lost = view[indices] != new if record else None
                self.version += 1
            if record:
                pieces, owners = _pieces(record, access, own, offsets)
                record.write(
                    pieces, owners, access.site, access.is_strong, changes, is_lost
                )

    def update(
        self, access: Access, lanes: Values, addresses: Values, update: Update
    ) -> Values:
        """Apply an atomic operation, lane by lane, and return what each lane found."""
        found = np.empty(len(lanes), _UNSIGNED[access.size])
        for part in self._locate(access, lanes, addresses, True):
            self._note_blind_read(access, lanes, addresses, part)
            (chosen, store, offsets), own = part, lanes[part.chosen]
            store.note_stored(offsets, access)
            offsets = np.broadcast_to(offsets, own.shape)
            view, indices = store.items(offsets, access.size, 1)
            indices = indices.reshape(-1)
            before = view[indices]
            found[chosen] = update(view, indices, chosen)
            changes = view[indices] != before
            self.version += bool(changes.any())
            if record := store.record:
                pieces, owners = _pieces(record, access, own, offsets)
                changes = changes.repeat(len(pieces) // len(own))
                record.write(pieces, owners, access.site, True, changes)
                record.read(pieces, owners, access.site, True)
        return found

    # Checking addresses

    def _locate(
        self, access: Access, lanes: Values, addresses: Values, is_write: bool
    ) -> Sequence[_Part]:
        if window := _WINDOWS.get(access.space):
            addresses = addresses & 0xFFFFFFFF | window
        if (
            window
            or len(addresses) == 1
            or not (addresses.min() ^ addresses.max()) >> REGION_BITS
        ):
            return [
                _Part(slice(None), *self._check(access, lanes, addresses, is_write))
            ]
        regions = addresses >> REGION_BITS
        choices = (np.flatnonzero(regions == each) for each in np.unique(regions))
        return [
            _Part(c, *self._check(access, lanes[c], addresses[c], is_write))
            for c in choices
        ]

    def _check(
        self, access: Access, lanes: Values, addresses: Values, is_write: bool
    ) -> tuple[Store, Values]:
        """Check addresses of one region, and return their `Store` and offsets."""
        region, width = int(addresses[0]) >> REGION_BITS, access.width
        verb = "writes" if is_write else "reads"
        if region == SHARED and access.space != "global":
            found = self._check_shared(lanes, addresses, width, verb)
        elif region == LOCAL and access.space != "global":
            found = self._check_local(lanes, addresses, width, verb)
        elif buffer := self._buffers.get(region):
            found = self._check_buffer(buffer, lanes, addresses, width, verb)
            buffer.store_site = access.site if is_write else buffer.store_site
            if buffer.is_phantom:
                offsets = (addresses - np.uint64(buffer.address)).view(np.int64)
                buffer.touched.setdefault(verb, []).append((access.site, offsets))
        else:
            address = int(addresses[0])
            is_null = (address + _NEAR_NULL) % 2**64 < 2 * _NEAR_NULL
            what = "a null pointer" if is_null else f"the wild pointer {address:#x}"
            raise LaneFault(BOUNDS, int(lanes[0]), f"{verb} through {what}")
        if int(np.bitwise_or.reduce(addresses)) % width:
            index = int((addresses % width != 0).argmax())
            address = int(addresses[index])
            reason = (
                f" as {width} bytes at once, but its address is {address % width} past"
                f" a multiple of {width}"
            )
            action = f"{verb} {self._name(address)}"
            raise LaneFault(ALIGNMENT, int(lanes[index]), action, reason)
        return found

    def _check_buffer(
        self, buffer: Buffer, lanes: Values, addresses: Values, width: int, verb: str
    ) -> tuple[Store, Values]:
        distances = addresses - np.uint64(buffer.address)  # A negative one is huge.
        offsets = distances.view(np.int64)
        if int(distances.max()) > buffer.size - width:
            index = int(((offsets < 0) | (offsets > buffer.size - width)).argmax())
            offset = int(offsets[index])
            first_bad = max(offset, buffer.size) if offset >= 0 else offset
            _outside(buffer, lanes[index], first_bad, verb)
        if buffer.readable is not None and (
            bad := _masked(buffer.readable, offsets, width)
        ):
            _outside(buffer, lanes[bad[0]], bad[1], verb)
        if verb == "writes":
            bad = None if buffer.is_writable else (0, int(offsets[0]))
            if buffer.writable is not buffer.readable and buffer.writable is not None:
                bad = _masked(buffer.writable, offsets, width)
            if bad:
                argument, element = buffer.locate(bad[1])
                reason = f", but {argument.name} is read-only"
                raise LaneFault(CONST, int(lanes[bad[0]]), f"writes {element}", reason)
        # A phantom repeats one element and drops stores, so use a throwaway `Store`.
        if buffer.is_phantom:
            return Store(np.resize(buffer.data, _WIDEST), 0, None), offsets % _WIDEST
        skew = buffer.address % 8
        return self._store_of(buffer), offsets + skew if skew else offsets

    def _store_of(self, buffer: Buffer) -> Store:
        if buffer.address not in self._stores:
            skew, record = buffer.address % 8, None
            if self.order and buffer.is_writable:
                record = Record(
                    self.order,
                    buffer.size,
                    False,
                    lambda at: buffer.locate(at - skew)[1],
                )
            buffer.stored = self._blank(buffer.size) if buffer.is_new else None
            self._stores[buffer.address] = Store(
                buffer.data, skew, record, buffer.stored
            )
        return self._stores[buffer.address]

    def _check_shared(
        self, lanes: Values, addresses: Values, width: int, verb: str
    ) -> tuple[Store, Values]:
        offsets = (addresses - np.uint64(SHARED_WINDOW)).view(np.int64)
        starts = self._shared_starts[lanes]
        if int(offsets.max()) >> RANK_SHIFT:  # Some addresses hold a block's rank.
            ranks, blocks = offsets >> RANK_SHIFT, lanes // self._block_lanes
            is_mapped = (ranks > 0) & (ranks <= self._cluster_blocks)
            others = blocks - blocks % self._cluster_blocks + ranks - 1
            starts = np.where(is_mapped, others * self.shared_size, starts)
            offsets = np.where(is_mapped, offsets % (1 << RANK_SHIFT), offsets)
        room = self._room.take(offsets, mode="clip")
        if room.min() < width:
            index = int((room < width).argmax())
            offset = int(offsets[index]) + int(room[index])
            name, extent = self._nearest_shared(offset)
            reason = f", which has {len(extent)} bytes" if name else ""
            action = f"{verb} {self._shared_name(offset)}"
            raise LaneFault(BOUNDS, int(lanes[index]), action, reason)
        return self._shared, starts + offsets

    def _check_local(
        self, lanes: Values, addresses: Values, width: int, verb: str
    ) -> tuple[Store, Values]:
        distances = addresses - np.uint64(LOCAL_WINDOW + FIRST_LOCAL)
        offsets, size = distances.view(np.int64), self.local_end - FIRST_LOCAL
        if int(distances.max()) > size - width:
            index = int(((offsets < 0) | (offsets > size - width)).argmax())
            action = f"{verb} byte {offsets[index]} of its local memory"
            raise LaneFault(
                BOUNDS, int(lanes[index]), action, f", which has {size} bytes"
            )
        return self._local, lanes * self._local_rows.shape[2] + offsets

    # Naming addresses

    def _name(self, address: int) -> str:
        region = address >> REGION_BITS
        if region == SHARED:
            return self._shared_name(address % (1 << RANK_SHIFT))
        if region == LOCAL:
            return f"byte {address - LOCAL_WINDOW - FIRST_LOCAL} of its local memory"
        buffer = self._buffers[region]
        return buffer.locate(address - buffer.address)[1]

    def _nearest_shared(self, offset: int) -> tuple[str, range]:
        def distance(variable: tuple[str, range]) -> int:
            return max(variable[1].start - offset, offset - variable[1].stop)

        return min(self._shared_variables, key=distance, default=("", range(0)))

    def _shared_name(self, offset: int) -> str:
        # Read it as signed, since it may be before the first variable.
        offset = (offset + 2**31) % 2**32 - 2**31
        name, extent = self._nearest_shared(offset)
        if not name:
            return "shared memory, but the launch has none"
        return f"byte {offset - extent.start} of {name}"


def _consecutive(first: Values, count: int) -> Values:
    return first[:, None] + np.arange(count) if count > 1 else first[:, None]


def _pieces(
    record: Record, access: Access, lanes: Values, offsets: Values
) -> tuple[Values, Values]:
    """Return the index and lane of each piece of `record` that an access covers."""
    record.narrow_to(access.width)
    count = access.width // record.grain
    first = offsets // record.grain
    if len(first) != len(lanes):
        first = np.broadcast_to(first, lanes.shape)
    if count == 1:
        return first, lanes
    return _consecutive(first, count).reshape(-1), lanes.repeat(count)


def _masked(mask: Values, offsets: Values, width: int) -> tuple[int, int] | None:
    """Return (lane index, byte) for the first byte outside the mask, or None."""
    allowed = mask[_consecutive(offsets, width)]
    if allowed.all():
        return None
    index, byte = divmod(int(allowed.argmin()), width)
    return index, int(offsets[index]) + byte


def _outside(buffer: Buffer, lane: int, offset: int, verb: str) -> NoReturn:
    argument, element = buffer.locate(offset)
    array, has_gaps = argument.array, buffer.readable is not None
    reason = f", but {argument.name} has shape {array.shape}"
    if has_gaps and 0 <= offset < buffer.size:
        strides = tuple(stride // array.itemsize for stride in array.strides)
        element = f"between the elements of {argument.name}, after or at {element}"
        reason += f" and strides {strides}"
    raise LaneFault(BOUNDS, int(lane), f"{verb} {element}", reason, array=argument.name)
