"""Copies a call's arguments for the bench. The caller's arrays are only read."""

import ctypes
from collections.abc import Iterator, Sequence
from typing import Any

from ...runtime.arrays.array import HOST, Array
from ...runtime.arrays.views import unwrapped
from ...runtime.backends.cuda.backend import CUDA
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.driver import check
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.function import Function
from ...runtime.errors import Refusal, describe
from ...runtime.frameworks.arguments import Tree, constant, flatten, unflatten
from ...runtime.frameworks.form import Form
from ...runtime.types.pointer import is_address
from ...runtime.types.signature import Args, Kwargs
from .bench.case import ALIGNMENT, Case, Placed, Region, extent, poison

_DOING = "copying the arguments to tune on"


class Copier:
    def __init__(
        self, function: Function, binding: Binding, args: Args, kwargs: Kwargs
    ) -> None:
        self._display_name, self._binding = function.display_name, binding
        self._layout, self._leaves = flatten(args, kwargs)
        read = list(map(self._read, self._leaves))
        self._form = form = Form(function, self._layout, read)
        for name in form.arguments.keys() & binding.copied:  # As the call would.
            leaf = form.arguments[name].leaves[0]
            read[leaf] = self._contiguous(read[leaf], name)
        self._read_leaves = read
        self._regions: list[Region] = []

    def _read(self, leaf: Any) -> Any:
        array = CUDA.read(leaf)
        if array and array.memory is not HOST:
            return array.of(leaf)
        is_plain = not (array and array.library) and not is_address(leaf)
        if is_plain and not hasattr(leaf, "__cudagen_bytes__"):
            try:
                return constant(leaf)
            except TypeError:
                pass
        raise TypeError(
            f"{self._display_name}: tuning runs on copies of the arguments, and cannot"
            f" copy {describe(leaf)}{' in host memory' if array else ''}. Pass arrays"
            " on the GPU, and let the contract make any tensor map"
        )

    def _contiguous(self, array: Array, name: str) -> Array:
        source = unwrapped(array.source)
        if not (array.library or hasattr(source, "__array_interface__")):
            raise ValueError(
                f"{self._display_name}: {name} is not contiguous; pass a copy"
            )
        copy = array.library.copy(source) if array.library else source.copy()
        made = CUDA.read(copy)
        assert made
        return made.of(copy)

    def case(self, device: Gpu, reference: Any) -> Case:
        form, binding, leaves = self._form, self._binding, list(self._read_leaves)
        references = self._references(reference) if reference is not None else {}
        with device.current() as cuda:
            check(cuda.cuCtxSynchronize(), _DOING)
            outputs = {
                form.arguments[n].leaf for n in form.outputs if n in form.arguments
            }
            for indices in self._overlapping():
                placed = self._copied(
                    cuda, [leaves[i] for i in indices], {*indices} <= outputs
                )
                for index, each in zip(indices, placed, strict=True):
                    leaves[index] = each
            wanted = {
                n: self._copied(cuda, [a], False)[0] for n, a in references.items()
            }
        results = {self._name_of(leaf): leaves[leaf] for leaf in form.written}
        keywords, trees = map(list, self._layout)
        made = [name for name in form.made if name in binding.made]
        results |= {name: self._poisoned(*binding.made[name]) for name in made}
        for output in binding.member.outputs:
            if output.name in binding.made:
                keywords, trees = [*keywords, output.keyword], [*trees, None]
                leaves.append(results[output.name])
        modules = list(_modules_in(trees))
        layout = tuple(keywords), tuple(trees)
        regions = self._regions
        return Case(device.ordinal, regions, layout, leaves, results, wanted, modules)

    def _poisoned(self, shape: tuple[int, ...], dtype: str) -> Placed:
        placed = Placed(len(self._regions), 0, dtype, shape, None)
        self._regions.append(Region(placed.extent()[1], 0, poison(dtype)))
        return placed

    def _name_of(self, leaf: int) -> str:
        name = self._form.name_of(leaf)
        return name if name.isidentifier() else f"{name} (number {leaf})"

    def _overlapping(self) -> list[list[int]]:
        """The leaves that are arrays, in groups that share memory."""
        spans = [(_extent(self._read_leaves[i]), i) for i in self._form.dtypes]
        groups: list[list[int]] = []
        reached = -1
        for (start, end), index in sorted(spans):
            if start >= reached:
                groups.append([])
            groups[-1].append(index)
            reached = max(reached, end)
        return groups

    def _copied(
        self, cuda: Any, arrays: Sequence[Array], is_output: bool
    ) -> list[Placed]:
        starts, ends = zip(*map(_extent, arrays), strict=True)
        start, size = min(starts), max(ends) - min(starts)
        content: bytearray | int = poison(arrays[0].dtype)
        if arrays[0].memory is HOST:
            content = bytearray((ctypes.c_char * size).from_address(start))
        elif not is_output:
            content = bytearray(size)
            if size:
                check(cuda.cuMemcpyDtoH(content, start, size), _DOING)
        self._regions.append(Region(size, start % ALIGNMENT, content))
        return [
            Placed(
                len(self._regions) - 1,
                a.address - start,
                a.dtype,
                tuple(a.shape),
                _strides(a),
            )
            for a in arrays
        ]

    def _references(self, reference: Any) -> dict[str, Array]:
        """For the outputs or, if there are none, for the inputs that are written."""
        form, binding = self._form, self._binding
        written = {
            self._name_of(leaf): self._read_leaves[leaf] for leaf in form.written
        }
        arrays = written | {
            n: Array.abstract(d, s) for n, (s, d) in binding.made.items()
        }
        names = form.outputs or list(written)
        if callable(reference):
            leaves = list(self._leaves)
            for leaf in form.written:
                name = self._name_of(leaf)
                if not written[name].library:
                    raise TypeError(
                        f"{self._display_name}: {name} cannot be copied for the"
                        " reference to write; pass its results as reference="
                    )
                leaves[leaf] = self._contiguous(written[name], name).source
            args, kwargs = unflatten(self._layout, leaves)
            reference = reference(*args, **kwargs)
            if reference is None and not form.outputs:
                reference = [leaves[leaf] for leaf in form.written]
        values = reference if isinstance(reference, (tuple, list)) else [reference]
        if len(values) != len(names):
            raise ValueError(
                f"{self._display_name}: the reference must give {', '.join(names)}, but"
                f" gave {len(values)} results"
            )
        pairs = zip(names, values, strict=True)
        return {
            name: self._reference(name, arrays[name], value) for name, value in pairs
        }

    def _reference(self, name: str, result: Array, value: Any) -> Array:
        what = f"the reference for {name}"
        try:
            array = CUDA.read(
                value[...] if type(value).__module__ == "numpy" else value
            )
        except Refusal as refusal:
            raise TypeError(f"{self._display_name}: {what} is {refusal.got}") from None
        if not array:
            raise TypeError(
                f"{self._display_name}: {what} is {describe(value)}, and no array"
            )
        kinds = [(tuple(a.shape), "complex" in str(a.dtype)) for a in (array, result)]
        if kinds[0] != kinds[1] or not result.contiguous:
            raise ValueError(
                f"{self._display_name}: {what} is {array.dtype} of shape {kinds[0][0]},"
                f" but {name} is"
                f" {'' if result.contiguous else 'strided '}{result.dtype} of shape"
                f" {kinds[1][0]}"
            )
        array = array.of(value)
        is_plain = array.contiguous and not array.negated
        return array if is_plain else self._contiguous(array, what)


def _strides(array: Array) -> tuple[int, ...] | None:
    return None if array.contiguous else tuple(array.strides or ())


def _extent(array: Array) -> tuple[int, int]:
    return extent(array.address, array.dtype, array.shape, _strides(array))


def _modules_in(trees: Sequence[Tree]) -> Iterator[str]:
    for kind, maker, parts in filter(None, trees):
        yield from [maker[0]] if kind == "struct" else ()
        yield from _modules_in(parts)
