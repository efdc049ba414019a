"""Copies a call into plain data, so that another process can repeat it.

The caller's arrays are only read. Arrays that overlap are copied as one region, so that
their copies overlap in the same way.
"""

import ctypes
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...runtime.arrays.array import HOST, Array
from ...runtime.arrays.readers import read
from ...runtime.arrays.views import unwrapped
from ...runtime.backends.cuda.backend import CUDA
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.driver import check
from ...runtime.backends.emulated.arrays import ALIGNMENT, adopt, numpy_dtype
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.sizes import Sizes
from ...runtime.dispatch.function import Function
from ...runtime.errors import Refusal, describe
from ...runtime.frameworks.arguments import Tree, constant, flatten, unflatten
from ...runtime.frameworks.specialization import Specialization
from ...runtime.modules.module import Module, registry
from ...runtime.types.pointer import is_address
from ...runtime.types.signature import Args, Kwargs
from ..harness.comparing import Values
from .calls import CopiedArray, CopiedCall
from .code import add_structs, structs_of
from .memory import PAGE_SIZE, Region, byte_range

_DOING = "copying the arguments of a call"


class Copier:
    """Makes the `CopiedCall` of one call.

    Attributes:
        spec: Records which leaves are arrays, which are written, and their names.
    """

    def __init__(
        self, function: Function, binding: Sizes, args: Args, kwargs: Kwargs, gpu: Gpu
    ) -> None:
        """Read the arguments, and raise if one of them cannot be copied."""
        self._name, self._binding, self._gpu = function.display_name, binding, gpu
        self._structure, self._originals = flatten(args, kwargs)
        # An `Array` for each array, and a plain value for anything else.
        self._leaves: list[Any] = [self._read(leaf) for leaf in self._originals]
        self.spec = Specialization(function, self._structure, self._leaves)
        # Make contiguous copies of the same arguments as a real call would.
        for name in self.spec.arguments.keys() & binding.copied:
            index = self.spec.arguments[name].leaves[0]
            self._leaves[index] = self._contiguous_copy(self._leaves[index], name)
        self._regions: list[Region] = []
        # A composite is copied only for its inputs, as its steps run one at a time.
        self._made = binding.made if isinstance(binding, Binding) else {}

    def copy(
        self, variables: Mapping[str, bytes], reference: object = None
    ) -> CopiedCall:
        """Copy the arrays to the host. `reference` is `cudagen.tune`'s argument."""
        expected = {} if reference is None else self._expected_results(reference)
        with self._gpu.current() as cuda:
            check(cuda.cuCtxSynchronize(), _DOING)
            leaves = self._copy_leaves()
            references = {
                name: self._copy_region(name, [array], is_output=False)[0]
                for name, array in expected.items()
            }

        # Add the arrays that the call would allocate, and pass its outputs by keyword.
        spec, allocated = self.spec, self._made
        results = {self._name_of(index): leaves[index] for index in spec.written}
        for name in spec.made:
            if name in allocated:
                results[name] = self._poisoned_array(name, *allocated[name])
        keywords, trees = self._structure
        for output in self._binding.member.outputs:
            if output.name in allocated:
                keywords, trees = (*keywords, output.keyword), (*trees, None)
                leaves.append(results[output.name])

        shapeless = (o.name for o in self._binding.member.outputs if o.shape is None)
        return CopiedCall(
            regions=self._regions,
            structure=(keywords, trees),
            leaves=leaves,
            results=results,
            partial=(*spec.saved_scratch, *shapeless),
            references=references,
            struct_modules=list(_struct_modules(trees)),
            variables=variables,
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
            f"{self._name}: this runs on copies of the arguments, and cannot"
            f" copy {describe(leaf)}{' in host memory' if array else ''}. Pass arrays"
            " on the GPU, and let the contract make any tensor map"
        )

    def _name_of(self, index: int) -> str:
        """Name a leaf. Leaves that share a name, as in one struct, get a number."""
        name = self.spec.name_of(index)
        return name if name.isidentifier() else f"{name} (number {index})"

    def _contiguous_copy(self, array: Array, name: str) -> Array:
        if _is_stand_in(array):
            return stand_in(array.lease.copy(), array.device)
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
        spec, leaves = self.spec, list(self._leaves)
        passed = spec.arguments
        outputs = {passed[name].leaf for name in spec.outputs if name in passed}
        for group in self._overlapping_groups():
            arrays = [leaves[index] for index in group]
            name, is_output = self._name_of(group[0]), outputs.issuperset(group)
            copies = self._copy_region(name, arrays, is_output)
            for index, copy in zip(group, copies, strict=True):
                leaves[index] = copy
        return leaves

    def _overlapping_groups(self) -> list[list[int]]:
        """Return the indices of the leaves that are arrays, grouped by overlap."""
        ranges = [(_range_of(self._leaves[i]), i) for i in self.spec.dtypes]
        groups: list[list[int]] = []
        group_end = -1
        for (start, end), index in sorted(ranges):
            if start >= group_end:
                groups.append([])
            groups[-1].append(index)
            group_end = max(group_end, end)
        return groups

    def _copy_region(
        self, name: str, arrays: Sequence[Array], is_output: bool
    ) -> list[CopiedArray]:
        """Add a region that covers these arrays. An output is poisoned, not copied."""
        starts, ends = zip(*map(_range_of, arrays), strict=True)
        start, size = min(starts), max(ends) - min(starts)
        content = None if is_output else bytearray(size)
        if content and (arrays[0].memory is HOST or _is_stand_in(arrays[0])):
            content[:] = (ctypes.c_char * size).from_address(start)
        elif content:
            check(self._gpu.cuda.cuMemcpyDtoH(content, start, size), _DOING)
        dtype, *others = {array.dtype for array in arrays}
        region = len(self._regions)
        self._regions.append(
            Region(name, None if others else dtype, size, start % PAGE_SIZE, content)
        )
        return [
            CopiedArray(region, a.address - start, a.dtype, tuple(a.shape), _strides(a))
            for a in arrays
        ]

    def _poisoned_array(
        self, name: str, shape: tuple[int, ...], dtype: str
    ) -> CopiedArray:
        array = CopiedArray(len(self._regions), 0, dtype, shape)
        _, size = array.byte_range()
        self._regions.append(Region(name, dtype, size))
        return array

    def _expected_results(self, reference: object) -> dict[str, Array]:
        """Match a reference to the outputs, if any, or else to the written inputs."""
        spec = self.spec
        results = {self._name_of(index): self._leaves[index] for index in spec.written}
        names = spec.outputs or list(results)
        for name, (shape, dtype) in self._made.items():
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
        for index in self.spec.written:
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
        if shape != wanted or _is_complex(array) != _is_complex(result):
            raise ValueError(
                f"{self._name}: {what} is {array.dtype} of shape {shape}, but {name} is"
                f" {result.dtype} of shape {wanted}"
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


def _struct_modules(trees: Iterable[Tree]) -> Iterator[str]:
    """Yield the name of the module of each struct among a call's arguments."""
    for kind, maker, parts in filter(None, trees):
        if kind == "struct":
            yield maker[0]
        yield from _struct_modules(parts)


def adopt_structs(module: Module, twin: Module, args: Args, kwargs: Kwargs) -> None:
    """Let a call's structs be copied, if their module is in a standalone package.

    Copying rebuilds each struct from the name of its module. Only the package's own
    registry knows that name, and its classes refuse our `Array`s. So the name is
    registered here for `twin`, a copy of the module that gets its own struct classes.
    """
    if not isinstance(module, Module):
        add_structs(twin, structs_of(module))
        (_, trees), _ = flatten(args, kwargs)
        registry.unlisted.update(dict.fromkeys(_struct_modules(trees), twin))


def as_if_on_gpu(kwargs: Kwargs, ordinal: int) -> Kwargs:
    """Disguise NumPy arguments as GPU arrays, so that they can be bound and copied."""
    structure, leaves = flatten((), kwargs)
    arrays = {id(leaf): leaf for leaf in leaves if isinstance(leaf, np.ndarray)}
    # An array that is passed twice stays one array.
    stand_ins = {key: stand_in(array, ordinal) for key, array in arrays.items()}
    leaves = [stand_ins.get(id(leaf), leaf) for leaf in leaves]
    return unflatten(structure, leaves)[1]


def stand_in(values: Values, ordinal: int) -> Array:
    """Copy values to host memory that is labelled and aligned like GPU memory."""
    found = adopt(read(values))
    start, end = _range_of(found)
    memory = np.zeros(end - start + ALIGNMENT, np.uint8)
    offset = (start - memory.ctypes.data) % ALIGNMENT + found.address - start
    strides = values.strides if values.size else None
    copy: Values = np.ndarray(values.shape, values.dtype, memory, offset, strides)
    copy[...] = values
    address = memory.ctypes.data + offset
    array = Array(
        address, found.dtype, found.shape, ordinal, found.contiguous, None, None
    )
    array.strides, array.record, array.lease = found.strides, found.record, copy
    return array


def copied_to_host(value: object, gpu: Gpu) -> Array:
    """Copy an array from a GPU to the host, as a `stand_in`."""
    array = read(unwrapped(value))
    if not array.contiguous:
        array = CUDA.copy(array)
    values = np.empty(tuple(array.shape), array.record or numpy_dtype(str(array.dtype)))
    with gpu.current() as cuda:
        check(cuda.cuCtxSynchronize(), _DOING)
        if values.size:
            check(
                cuda.cuMemcpyDtoH(values.ctypes.data, array.address, values.nbytes),
                _DOING,
            )
    return stand_in(values, gpu.ordinal)


def _is_stand_in(array: Array) -> bool:
    return array.memory is not HOST and isinstance(array.lease, np.ndarray)
