"""Tensor cores: `ldmatrix`, `stmatrix`, `movmatrix`, `mma.sync` and `wmma`.

A warp holds a matrix as a *fragment* in each lane's registers. The matrix is cut into
tiles of 8 rows. In a tile, lane `l` has a run of elements in row `l // 4`, and the runs
of four lanes make up that row. A lane's registers go down the tiles, and then across.

Products of floats are summed in float64 and rounded once. PTX leaves the order and the
rounding open, so a GPU's last bits may differ.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..buffers import Values
from ..controls import LANE, Collective, Warps
from ..memory import Access
from ..operation import Operation, instruction, packed, unpacked
from ..rounding import FORMATS, TF32
from ..threads import WARP, Reader, Writer
from .integer import clamped
from .warp import collective

_GROUP, _IN_GROUP = np.divmod(np.arange(WARP)[:, None], 4)


class _Fragment(NamedTuple):
    """Which elements of a matrix each lane holds."""

    type: str
    shape: tuple[int, int]
    rows: Values  # for each lane and element
    columns: Values

    @property
    def bits(self) -> int:
        return _bits(self.type)

    @property
    def register(self) -> str:
        return "b64" if self.bits == 64 else "b32"

    @property
    def register_count(self) -> int:
        return int(self.rows.shape[1] * min(self.bits, 32) // 32)

    def transposed(self) -> "_Fragment":
        return _Fragment(self.type, self.shape[::-1], self.columns, self.rows)

    def elements(self, registers: Sequence[Values]) -> Values:
        """Return the raw elements in some registers, as (warps, lanes, elements)."""
        words = np.stack(registers, axis=-1)
        if self.bits >= 8:
            return words.view(f"u{self.bits // 8}")
        fields = words[..., None] >> np.arange(0, 32, self.bits, dtype=np.uint32)
        return (fields & 2**self.bits - 1).reshape(*words.shape[:2], -1)

    def matrix(self, registers: Sequence[Values]) -> Values:
        """Return each warp's matrix, as float64 or int64."""
        raw = self.elements(registers)
        if format := FORMATS.get(self.type):
            values = format.decode(raw & 0xFFFFE000 if format is TF32 else raw)
        else:
            values = raw.astype(np.int64)
            if self.type[0] == "s":
                values -= values >> self.bits - 1 << self.bits
        matrix = np.zeros((len(raw), *self.shape), values.dtype)
        matrix[:, self.rows, self.columns] = values
        return matrix

    def registers(self, raw: Values) -> list[Values]:
        """Undo `elements`."""
        if self.bits < 8:
            fields = raw.reshape(*raw.shape[:2], -1, 32 // self.bits).astype(np.uint32)
            words = (fields << np.arange(0, 32, self.bits, dtype=np.uint32)).sum(
                -1, dtype="u4"
            )
        else:
            words = np.ascontiguousarray(raw).view(f"u{max(self.bits // 8, 4)}")
        return list(np.moveaxis(words, -1, 0))


def _bits(type: str) -> int:
    return 8 if type in ("e4m3", "e5m2") else int(re.sub(r"\D", "", type))


def _tiled(type: str, rows: int, columns: int, run: int) -> _Fragment:
    """Lay out a matrix in tiles of 8 by `4 * run`, as the module's docstring says."""
    tile, place = np.divmod(np.arange(rows * columns // WARP), run)
    across, down = np.divmod(tile, rows // 8)
    return _Fragment(
        type, (rows, columns), _GROUP + 8 * down, (4 * across + _IN_GROUP) * run + place
    )


def _operand(which: str, type: str, m: int, n: int, k: int) -> _Fragment:
    """Return the layout of the operand a, b or c."""
    run = max(32 // _bits(type), 1)
    if which == "a":
        return _tiled(type, m, k, run)
    return (
        _tiled(type, n, k, run).transposed() if which == "b" else _tiled(type, m, n, 2)
    )


def _shape(op: Operation) -> tuple[int, int, int]:
    op.need("sync"), op.take("aligned")
    if not (match := re.search(r"\.(m(\d+)n(\d+)k(\d+))\b", op.parsed.opcode)):
        op.refuse()
    op.take(match[1])
    m, n, k = map(int, match.groups()[1:])
    if m % 8 or n % 8 or not 0 < m * n * k <= 2**15:
        op.refuse()
    return m, n, k


def _sources(op: Operation, index: int, fragment: _Fragment) -> list[Reader]:
    items = op.items(index, fragment.register_count)
    return [op.source(each, fragment.register) for each in items]


def _targets(op: Operation, fragment: _Fragment) -> list[Writer]:
    return [
        op.target(each, fragment.register)
        for each in op.items(0, fragment.register_count)
    ]


def _product(
    op: Operation, a: _Fragment, b: _Fragment, c: _Fragment, d: _Fragment
) -> Collective:
    """Build d = a @ b + c."""
    saturates, logic = op.take("satfinite"), op.take("and", "xor")
    op.take("popc"), op.take("rn")
    first, second = a.register_count, a.register_count + b.register_count

    def multiply(warps: Warps, *registers: Values) -> Sequence[Values]:
        left, right = a.matrix(registers[:first]), b.matrix(registers[first:second])
        total = left @ right
        if logic == "xor":  # It counts the bits that differ.
            total = left.sum(axis=2)[..., None] + right.sum(axis=1)[:, None] - 2 * total
        own = (total + c.matrix(registers[second:]))[:, d.rows, d.columns]
        if format := FORMATS.get(d.type):
            own = own.clip(-format.largest, format.largest) if saturates else own
            return d.registers(format.encode(np.ascontiguousarray(own)))
        return d.registers((clamped(own, "i4") if saturates else own).astype(np.uint32))

    sources = [*_sources(op, 1, a), *_sources(op, 2, b), *_sources(op, 3, c)]
    return collective(op, multiply, sources, _targets(op, d), has_mask=False)


@instruction("mma")
def _multiply(op: Operation) -> Collective:
    m, n, k = _shape(op)
    if len(op.types) != 4:
        op.refuse()
    d, a, b, c = op.types
    orders = op.need("row", "col"), op.need("row", "col")
    if (m, n, k, a) == (8, 8, 4, "f16"):
        return _product(op, *_quad_pairs(orders, c, d))
    if orders != ("row", "col"):
        op.refuse()
    return _product(
        op,
        *(_operand(*each, m, n, k) for each in zip("abcc", (a, b, c, d), strict=True)),
    )


def _quad_pairs(orders: tuple[str, str], c: str, d: str) -> list[_Fragment]:
    """Lay out the four products of `mma.m8n8k4.f16` as one block-diagonal product."""
    lane, four, eight = np.arange(WARP)[:, None], np.arange(4), np.arange(8)
    product, upper = lane // 4 % 4, lane // 16 * 4

    def factor(is_along_k: bool) -> _Fragment:
        outer, k = (lane % 4 + upper, four) if is_along_k else (four + upper, lane % 4)
        rows, columns = np.broadcast_arrays(8 * product + outer, 4 * product + k)
        return _Fragment("f16", (32, 16), rows, columns)

    def sums(type: str) -> _Fragment:
        row, column = lane % 4 + upper, eight
        if type == "f32":
            row, column = (lane & 1) + (eight & 2) + upper, (eight & 5) + (lane & 2)
        rows, columns = np.broadcast_arrays(8 * product + row, 8 * product + column)
        return _Fragment(type, (32, 32), rows, columns)

    return [
        factor(orders[0] == "row"),
        factor(orders[1] == "col").transposed(),
        sums(c),
        sums(d),
    ]


# wmma. PTX calls its fragments opaque, so they can use the same layouts as mma.


def _wmma_operand(
    op: Operation, index: int, which: str, type: str, shape: tuple[int, int, int]
) -> _Fragment:
    """Return a wmma operand's layout, repeated to fill all of its registers.

    A float16 factor always has eight registers, even if it needs fewer.
    """
    fragment = _operand(which, type, *shape)
    repeats = max(len(op.items(index)) // max(fragment.register_count, 1), 1)
    return fragment._replace(
        rows=np.tile(fragment.rows, repeats), columns=np.tile(fragment.columns, repeats)
    )


@instruction("wmma.mma")
def _wmma_multiply(op: Operation) -> Collective:
    shape = _shape(op)
    # The loads have already applied these layouts.
    op.need("row", "col"), op.need("row", "col")
    if len(op.types) not in (2, 4):
        op.refuse()
    d, a, b, c = (
        op.types if len(op.types) == 4 else (op.types[0], "f16", "f16", op.types[1])
    )
    operands = zip((1, 2, 3, 0), "abcc", (a, b, c, d), strict=True)
    return _product(op, *(_wmma_operand(op, *each, shape) for each in operands))


@instruction("wmma.load", "wmma.store")
def _wmma_move(op: Operation) -> Collective:
    which = op.need("a", "b", "c", "d")
    shape = _shape(op)
    is_load = op.name == "wmma.load"
    fragment = _wmma_operand(op, 0 if is_load else 1, which, op.type, shape)
    by_rows = op.need("row", "col") == "row"
    major, minor = (fragment.rows, fragment.columns)[:: 1 if by_rows else -1]
    packing = max(8 // fragment.bits, 1)  # elements in a byte
    access = op.access(op.space(), max(fragment.bits // 8, 1))
    usual = np.array([fragment.shape[by_rows]], np.uint32)
    stride = op.source(2, "u32") if len(op.operands) > 2 else lambda _: usual
    address = op.address(1 if is_load else 0)

    def places(
        warps: Warps, bases: Values, strides: Values
    ) -> tuple[Values, Values, Values]:
        """Return which elements belong to live lanes, and their lanes and addresses."""
        indices = major * strides[..., None].astype(np.int64) + minor
        addresses = bases[..., None] + (indices // packing * access.size).astype(
            np.uint64
        )
        is_live = np.broadcast_to(warps.is_present[..., None], addresses.shape)
        lanes = np.broadcast_to(warps.lanes[..., None], addresses.shape)
        return is_live, lanes[is_live], addresses[is_live]

    def load(warps: Warps, bases: Values, strides: Values) -> Sequence[Values]:
        is_live, lanes, addresses = places(warps, bases, strides)
        raw = np.zeros(is_live.shape, f"u{access.size}")
        raw[is_live] = warps.wave.memory.load(access, lanes, addresses)[:, 0]
        if packing > 1:
            raw = raw >> minor % packing * fragment.bits & 2**fragment.bits - 1
        return _after_memory(warps, fragment.registers(raw))

    def store(
        warps: Warps, bases: Values, strides: Values, *registers: Values
    ) -> Sequence[Values]:
        is_live, lanes, addresses = places(warps, bases, strides)
        values = fragment.elements(registers)[is_live][:, None]
        warps.wave.memory.store(access, lanes, addresses, values)
        return _after_memory(warps, ())

    if is_load:
        return collective(
            op, load, [address, stride], _targets(op, fragment), has_mask=False
        )
    return collective(
        op, store, [address, stride, *_sources(op, 1, fragment)], (), has_mask=False
    )


def _after_memory(warps: Warps, results: Sequence[Values]) -> Sequence[Values]:
    """Record that a whole warp made an access, which synchronises its lanes."""
    if order := warps.wave.memory.order:
        order.meet_in_warps(warps.lanes[warps.is_present])
    return results


# Matrices of 8 by 8 elements of 16 bits. For each matrix, eight lanes give the
# addresses of its rows.


def _eights(op: Operation) -> tuple[int, Callable[[Values], Values]]:
    """Return how many matrices `op` moves, and a function that applies `.trans`."""
    op.need("sync"), op.take("aligned"), op.need("m8n8")
    count, transposes = int((op.take("x1", "x2", "x4") or "x1")[1]), op.take("trans")
    if op.type != "b16":
        op.refuse()

    def arranged(words: Values) -> Values:
        """Transpose if asked. `words` has the shape (warps, matrices, 32)."""
        if not transposes:
            return words
        halves = unpacked(words, "u2").reshape(*words.shape[:2], 8, 8)
        return packed(halves.swapaxes(2, 3).reshape(*words.shape, 2))

    return count, arranged


def _rows(op: Operation) -> Access:
    return op.access(op.space(), 4, 4)


@instruction("ldmatrix")
def _load_matrices(op: Operation) -> Collective:
    (count, arranged), access = _eights(op), _rows(op)

    def load(warps: Warps, addresses: Values) -> Sequence[Values]:
        gives_row = warps.is_present & (LANE < 8 * count)
        rows = np.zeros((warps.count, WARP, 4), np.uint32)
        if gives_row.any():
            memory = warps.wave.memory
            rows[gives_row] = memory.load(
                access, warps.lanes[gives_row], addresses[gives_row]
            )
        matrices = arranged(rows.reshape(-1, 4, WARP)[:, :count])
        return _after_memory(warps, list(matrices.swapaxes(0, 1)))

    targets = [op.target(each, "b32") for each in op.items(0, count)]
    return collective(op, load, [op.address(1)], targets, has_mask=False)


@instruction("stmatrix")
def _store_matrices(op: Operation) -> Collective:
    (count, arranged), access = _eights(op), _rows(op)

    def store(warps: Warps, addresses: Values, *registers: Values) -> Sequence[Values]:
        gives_row = warps.is_present & (LANE < 8 * count)
        rows = arranged(np.stack(registers, axis=1)).reshape(-1, 8 * count, 4)
        if gives_row.any():
            values = rows[gives_row[:, : 8 * count]]
            warps.wave.memory.store(
                access, warps.lanes[gives_row], addresses[gives_row], values
            )
        return _after_memory(warps, ())

    sources = [op.address(0), *(op.source(each, "b32") for each in op.items(1, count))]
    return collective(op, store, sources, (), has_mask=False)


@instruction("movmatrix")
def _transpose_matrix(op: Operation) -> Collective:
    _, arranged = _eights(op)
    return collective(
        op,
        lambda warps, words: [arranged(words[:, None])[:, 0]],
        [op.source(1, "b32")],
        [op.target(0, "b32")],
        has_mask=False,
    )
