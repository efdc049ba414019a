"""Copies a call into plain data, so that another process can repeat it.

The caller's arrays are only read. Arrays that overlap are copied as one region, so that
their copies overlap in the same way.
"""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ...runtime.arrays.array import HOST, Array
from ...runtime.arrays.views import unwrapped
from ...runtime.backends.cuda.backend import CUDA
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.driver import check
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.function import Function
from ...runtime.errors import Refusal, describe
from ...runtime.frameworks.arguments import (
    Structure,
    Tree,
    constant,
    flatten,
    unflatten,
)
from ...runtime.frameworks.specialization import Specialization
from ...runtime.types.pointer import is_address
from ...runtime.types.signature import Args, Kwargs
from .memory import PAGE_SIZE, Region, byte_range, poison

_DOING = "copying the arguments to tune on"


class CopiedArray(NamedTuple):
    """An array within one of a case's regions."""

    region: int  # an index into `Case.regions`
    offset: int
    dtype: str | None
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None if it is contiguous

    def byte_range(self) -> tuple[int, int]:
        """Return where it starts and ends within its region."""
        return byte_range(self.offset, self.dtype, self.shape, self.strides)


class Case(NamedTuple):
    """A copy of a call, in which every output is passed as an argument."""

    device: int
    regions: Sequence[Region]
    structure: Structure  # how to rebuild the arguments from `leaves`
    leaves: Sequence[object]  # plain values, and a `CopiedArray` for each array
    results: Mapping[str, CopiedArray]  # all that it writes for its caller or backward
    references: Mapping[str, CopiedArray]  # expected results, where the user gave them
    struct_modules: Sequence[str]  # the modules of the structs among the arguments
    variables: Sequence[tuple[str, bytes]] = ()
    rtol: float | None = None
    atol: float | None = None


class Copier:
    """Makes the `Case` of one call."""

    def __init__(
        self, function: Function, binding: Binding, args: Args, kwargs: Kwargs, gpu: Gpu
    ) -> None:
        """Read the arguments, and raise if one of them cannot be copied."""
        self._name, self._binding, self._gpu = function.display_name, binding, gpu
        self._structure, self._originals = flatten(args, kwargs)
        # An `Array` for each array, and a plain value for anything else.
        self._leaves: list[Any] = [self._read(leaf) for leaf in self._originals]
        # It knows which leaves are arrays, which are written, and by what names.
        self._spec = Specialization(function, self._structure, self._leaves)
        # A real call would make contiguous copies of these too.
        for name in self._spec.arguments.keys() & binding.copied:
            index = self._spec.arguments[name].leaves[0]
            self._leaves[index] = self._contiguous_copy(self._leaves[index], name)
        self._regions: list[Region] = []

    def case(self, reference: object) -> Case:
        """Copy the arrays to the host. `reference` is that of `cudagen.tune`."""
        expected = {} if reference is None else self._expected_results(reference)
        with self._gpu.current() as cuda:
            check(cuda.cuCtxSynchronize(), _DOING)
            leaves = self._copy_leaves()
            references = {
                name: self._copy_region([array], is_output=False)[0]
                for name, array in expected.items()
            }

        # Add the arrays that the call would allocate, and pass its outputs by keyword.
        spec, allocated = self._spec, self._binding.made
        results = {self._name_of(index): leaves[index] for index in spec.written}
        for name in spec.made:
            if name in allocated:
                results[name] = self._poisoned_array(*allocated[name])
        keywords, trees = self._structure
        for output in self._binding.member.outputs:
            if output.name in allocated:
                keywords, trees = (*keywords, output.keyword), (*trees, None)
                leaves.append(results[output.name])

        return Case(
            device=self._gpu.ordinal,
            regions=self._regions,
            structure=(keywords, trees),
            leaves=leaves,
            results=results,
            references=references,
            struct_modules=list(struct_modules(trees)),
        )

    def _read(self, leaf: object) -> object:
        array = CUDA.read(leaf)
        if array and array.memory is not HOST:
            return array.of(leaf)
        # An address means nothing in another process, and a tensor map holds one.
        holds_address = is_address(leaf) or hasattr(leaf, "__cudagen_bytes__")
        is_pinned_tensor = array and array.library
        if not (holds_address or is_pinned_tensor):
            with suppress(TypeError):
                return constant(leaf)
        raise TypeError(
            f"{self._name}: tuning runs on copies of the arguments, and cannot"
            f" copy {describe(leaf)}{' in host memory' if array else ''}. Pass arrays"
            " on the GPU, and let the contract make any tensor map"
        )

    def _name_of(self, index: int) -> str:
        """Name a leaf. Several may be "an array within s", so those get a number."""
        name = self._spec.name_of(index)
        return name if name.isidentifier() else f"{name} (number {index})"

    def _contiguous_copy(self, array: Array, name: str) -> Array:
        source = unwrapped(array.source)
        if array.library:
            copy = array.library.copy(source)
        elif hasattr(source, "__array_interface__"):
            copy = source.copy()
        else:
            raise ValueError(
                f"{self._name}: {name} is not contiguous; pass a contiguous copy"
            )
        copied = CUDA.read(copy)
        assert copied
        return copied.of(copy)

    def _copy_leaves(self) -> list[Any]:
        """Return the leaves, with a `CopiedArray` in the place of each array."""
        spec, leaves = self._spec, list(self._leaves)
        passed = spec.arguments
        outputs = {passed[name].leaf for name in spec.outputs if name in passed}
        for group in self._overlapping_groups():
            arrays = [leaves[index] for index in group]
            copies = self._copy_region(arrays, is_output=outputs.issuperset(group))
            for index, copy in zip(group, copies, strict=True):
                leaves[index] = copy
        return leaves

    def _overlapping_groups(self) -> list[list[int]]:
        """Return the indices of the leaves that are arrays, grouped by overlap."""
        ranges = [(_range_of(self._leaves[i]), i) for i in self._spec.dtypes]
        groups: list[list[int]] = []
        group_end = -1
        for (start, end), index in sorted(ranges):
            if start >= group_end:
                groups.append([])
            groups[-1].append(index)
            group_end = max(group_end, end)
        return groups

    def _copy_region(
        self, arrays: Sequence[Array], is_output: bool
    ) -> list[CopiedArray]:
        """Add a region that covers these arrays. An output is poisoned, not copied."""
        starts, ends = zip(*map(_range_of, arrays), strict=True)
        start, size = min(starts), max(ends) - min(starts)
        content: bytearray | int
        if arrays[0].memory is HOST:
            content = bytearray((ctypes.c_char * size).from_address(start))
        elif is_output:
            content = poison(arrays[0].dtype)
        else:
            content = bytearray(size)
            if size:
                check(self._gpu.cuda.cuMemcpyDtoH(content, start, size), _DOING)
        region = len(self._regions)
        self._regions.append(Region(size, start % PAGE_SIZE, content))
        return [
            CopiedArray(region, a.address - start, a.dtype, tuple(a.shape), _strides(a))
            for a in arrays
        ]

    def _poisoned_array(self, shape: tuple[int, ...], dtype: str) -> CopiedArray:
        array = CopiedArray(len(self._regions), 0, dtype, shape)
        _, size = array.byte_range()
        self._regions.append(Region(size, 0, poison(dtype)))
        return array

    def _expected_results(self, reference: object) -> dict[str, Array]:
        """Match a reference to the outputs or, with none, to the written inputs."""
        spec = self._spec
        results = {self._name_of(index): self._leaves[index] for index in spec.written}
        names = spec.outputs or list(results)
        for name, (shape, dtype) in self._binding.made.items():
            results[name] = Array.abstract(dtype, shape)

        if callable(reference):
            leaves = self._leaves_for_reference()
            args, kwargs = unflatten(self._structure, leaves)
            reference = reference(*args, **kwargs)
            if reference is None and not spec.outputs:  # It worked in place.
                reference = [leaves[index] for index in spec.written]
        values = reference if isinstance(reference, (tuple, list)) else [reference]
        if len(values) != len(names):
            raise ValueError(
                f"{self._name}: the reference must give {', '.join(names)}, but"
                f" gave {len(values)} results"
            )
        return {
            name: self._expected_array(name, results[name], value)
            for name, value in zip(names, values, strict=True)
        }

    def _leaves_for_reference(self) -> list[object]:
        """Return the caller's leaves, with a copy of each that the call writes."""
        leaves = list(self._originals)
        for index in self._spec.written:
            name, array = self._name_of(index), self._leaves[index]
            if not array.library:
                raise TypeError(
                    f"{self._name}: the reference function may write {name}, which"
                    " cannot be copied; pass the expected arrays as reference="
                )
            leaves[index] = self._contiguous_copy(array, name).source
        return leaves

    def _expected_array(self, name: str, result: Array, value: Any) -> Array:
        """Check that a reference has its result's shape, and make it contiguous."""
        what = f"the reference for {name}"
        is_numpy = type(value).__module__ == "numpy"
        try:  # `[...]` makes an array of a NumPy scalar.
            array = CUDA.read(value[...] if is_numpy else value)
        except Refusal as refusal:
            raise TypeError(f"{self._name}: {what} is {refusal.got}") from None
        if not array:
            raise TypeError(
                f"{self._name}: {what} must be an array, but is {describe(value)}"
            )
        shape, wanted = tuple(array.shape), tuple(result.shape)
        is_alike = shape == wanted and _is_complex(array) == _is_complex(result)
        if not (is_alike and result.contiguous):
            layout = "" if result.contiguous else "strided "
            raise ValueError(
                f"{self._name}: {what} is {array.dtype} of shape {shape}, but {name} is"
                f" {layout}{result.dtype} of shape {wanted}"
            )
        array = array.of(value)
        if array.contiguous and not array.negated:
            return array
        return self._contiguous_copy(array, what)


def _is_complex(array: Array) -> bool:
    return "complex" in str(array.dtype)


def _strides(array: Array) -> tuple[int, ...] | None:
    return None if array.contiguous else tuple(array.strides or ())


def _range_of(array: Array) -> tuple[int, int]:
    return byte_range(array.address, array.dtype, array.shape, _strides(array))


def struct_modules(trees: Iterable[Tree]) -> Iterator[str]:
    """Yield the name of the module of each struct among a call's arguments."""
    for kind, maker, parts in filter(None, trees):
        if kind == "struct":
            yield maker[0]
        yield from struct_modules(parts)
