"""Fits a draft to one kernel, working out what fills each of its parameters."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ...runtime.arrays.dtypes import item_size
from ...runtime.errors import suggest
from ...runtime.schema.contracts import (
    INPUT,
    SCRATCH,
    TENSOR_MAP_BYTES,
    Contract,
    Expression,
    Operand,
    mapped_arrays,
    passed_on,
    starred,
    text_of,
)
from ...runtime.schema.description import FLAT, STRIDED
from ...runtime.types.base import fitting_dtypes
from ..model.module import Kernel, Type
from .checks import (
    check_batch,
    check_block_size,
    check_launch_lines,
    inplace_pairs,
    warn_of_likely_mistakes,
)
from .expressions import has_slice, names_in, walk
from .kinds import ARRAY, MAP, NONE, NUMBER, TUPLE, Kinds
from .mistakes import MistakeError, Mistakes
from .names import Leaf, check_names, find_leaves, parameter_names, sizes_of
from .parser import Draft

_NUMBERS = "int", "bool", "enum", "float"
# One member of a family may take a scalar where another takes an array. For that
# member, these are the values of `aligned(x, n)`, `x.stride(i)` and `x.dtype`.
_SCALAR_PROPERTIES = {"aligned": True, "stride": 0, "dtype": ["text", ""]}

Fill = tuple[tuple[int, ...], Expression]


def link(
    draft: Draft,
    kernel: Kernel,
    in_family: bool,
    mistakes: Mistakes,
    from_macro: bool = False,
) -> Contract | None:
    """Return a kernel's contract, or None if the draft does not fit the kernel.

    1. Check the names and the launch lines.
    2. Match each parameter to the name that fills it.
    3. Decide from the parameters' types which operands are arrays.
    4. Type-check the expressions, and what goes into each parameter.
    5. If all that passed, run the checks that need a whole contract.

    Args:
        draft: The parsed contract.
        kernel: The kernel, with the values of the constants that the draft uses.
        in_family: Whether the kernel is one of several overloads or instances.
        mistakes: Receives the errors and warnings.
        from_macro: Whether the contract stands above a macro that defines kernels.
    """
    before = mistakes.count
    check_names(draft, kernel, mistakes)
    check_launch_lines(draft, kernel.needs, mistakes)
    leaves = find_leaves(draft, kernel, mistakes)
    draft = _OperandResolver(draft, kernel, leaves, in_family, mistakes).resolved()
    check_batch(draft, kernel, mistakes)
    kinds = Kinds(draft, kernel.constants)
    kinds.check_lines(mistakes)
    fills: list[Fill] = []
    for leaf in leaves:
        with mistakes.on(draft.lines.get(leaf.name, draft.call)):
            fills += _fills(draft, leaf, kinds.of(leaf.name))
    if mistakes.count > before:
        return None
    lets = {name: value for name, value in draft.lets.items() if not _items(value)}
    contract = contract_of(draft)._replace(lets=lets, fills=fills)
    check_block_size(draft, kernel, mistakes)
    kernel = replace(kernel, contract=contract)
    warn_of_likely_mistakes(draft, kernel, leaves, mistakes)
    pairs = inplace_pairs(draft, kernel, in_family or from_macro, mistakes)
    return contract._replace(inplace=pairs)


def contract_of(draft: Draft) -> Contract:
    """Return a contract with only the fields that are copied from the draft."""
    return Contract(
        list(draft.operands.values()),
        draft.lets,
        draft.requires,
        draft.launch,
        fills=[],
        tunes=draft.tunes,
        template=draft.template,
        assumes=draft.assumes,
        copies=draft.copies,
        autocast=draft.autocast,
        batch=draft.batch,
    )


class _OperandResolver:
    """Completes each operand from the kernel's types and the contract's other lines."""

    def __init__(
        self,
        draft: Draft,
        kernel: Kernel,
        leaves: Sequence[Leaf],
        in_family: bool,
        mistakes: Mistakes,
    ) -> None:
        self._draft, self._kernel, self._leaves = draft, kernel, leaves
        self._in_family, self._mistakes = in_family, mistakes
        self._mapped = mapped_arrays(draft.lets)
        expressions = [expression for _, expression in draft.uses]
        self._used = {name for each in expressions for name in names_in(each)}
        self._properties = [
            node
            for each in expressions
            for node in walk(each)
            if node[0] in _SCALAR_PROPERTIES
        ]

    def resolved(self) -> Draft:
        draft = self._draft
        operands = {name: self._resolve(each) for name, each in draft.operands.items()}
        for name, source in draft.copies.items():
            with self._mistakes.on(draft.lines[name]):
                operands |= self._with_one_dtype(operands[name], operands[source])
        scalars = {
            name
            for name, written in draft.operands.items()
            if written.is_array and not operands[name].is_array
        }
        return _with_scalar_properties(replace(draft, operands=operands), scalars)

    def _pointers_to(self, name: str) -> list[Type]:
        return [
            leaf.type
            for leaf in self._leaves
            if leaf.type.kind == "pointer"
            and name in passed_on(leaf.name, self._draft.lets)
        ]

    def _with_one_dtype(self, copy: Operand, source: Operand) -> dict[str, Operand]:
        """Give one dtype to `source` and to the array that starts as its copy."""

        def dtype_of(operand: Operand) -> str | None:
            own = (
                each.dtype or each.stores for each in self._pointers_to(operand.name)
            )
            stated = operand.stated_dtype(self._kernel.constants)
            return stated if operand.dtype else next(filter(None, own), None)

        wanted, given = dtype_of(copy), dtype_of(source)
        is_open = not (wanted or copy.dtype) or copy.dtype in (
            source.dtype,
            _dtype_of(source),
        )
        if source.is_array and wanted and not (given or source.dtype):
            return {
                source.name: source._replace(dtype=["quoted", wanted, ["text", wanted]])
            }
        if source.is_array and is_open and not wanted:
            return {copy.name: copy._replace(dtype=_dtype_of(source))}
        if not (source.is_array and wanted and wanted == given):
            raise MistakeError(
                f"{copy.name} starts as a copy of {source.name}, so both must be "
                "arrays of one dtype. Give them the same"
            )
        return {}

    def _resolve(self, operand: Operand) -> Operand:
        """Decide whether an operand is an array, and which strides it may have."""
        name, pointers = operand.name, self._pointers_to(operand.name)
        types = [leaf.type for leaf in self._leaves if leaf.name == name]
        is_mapped = name in self._mapped and not (types and not pointers)
        may_be_scalar = operand.is_array and operand.role == INPUT and self._in_family
        if may_be_scalar and types and not pointers:
            return operand._replace(is_array=False, shape=None, dtype=None)
        with self._mistakes.on(self._draft.lines[name]):
            if operand.const and self._mapped.get(name):
                raise MistakeError(
                    f"{name} is const, but its tensor map says `written`. Drop one"
                )
            if pointers:
                self._check_array(operand, pointers)
            elif types:
                _check_scalar(operand, types[0])
            elif not is_mapped:
                self._check_spare(operand)
        properties = [node for node in self._properties if node[1] == name]
        strides = sorted({node[2] for node in properties if node[0] == "stride"})
        views = [pointer.view for pointer in pointers]
        if any(view and view.order not in (STRIDED, "F") for view in views):
            strides = []  # The view's type assumes a dense layout.
        elif views and all(views):
            strides = list(range(max(len(view.extents) for view in views if view)))
        is_array = operand.is_array or bool(pointers or (properties and not types))
        return operand._replace(is_array=is_array or is_mapped, strides=strides)

    def _check_array(self, operand: Operand, pointers: Sequence[Type]) -> None:
        name = operand.name
        has_values = operand.role == INPUT or (
            operand.role == SCRATCH and operand.default
        )
        if not has_values and all(pointer.const for pointer in pointers):
            raise MistakeError(
                f"{name} is written, but the kernel takes it as const: "
                f"`{pointers[0].spelled}`. Make it an input, or remove the const"
            )
        dtype = operand.stated_dtype(self._kernel.constants)
        for pointer in pointers:
            view = pointer.view
            if (
                operand.role != INPUT
                and view
                and view.order == "F"
                and view.extents[1:]
            ):
                raise MistakeError(
                    f"{name} is allocated in C order, but `{pointer.spelled}` is in "
                    "Fortran order. Make it an input, or use layout_stride"
                )
            if not self._in_family:  # Otherwise a call picks a member by rank.
                _check_rank(operand, pointer)
            if dtype and not _takes(pointer, dtype):
                raise MistakeError(
                    f"{name} is {dtype} here, but the kernel takes `{pointer.spelled}`"
                    f", which is {pointer.dtype or pointer.stores}. Drop the dtype, or "
                    "change the pointer's type"
                )

    def _check_spare(self, operand: Operand) -> None:
        """Refuse an operand that fills no parameter, gives no size, and is not used."""
        name, draft, kernel = operand.name, self._draft, self._kernel
        if operand.role != INPUT or not (name in self._used or operand.shape):
            taken = {*draft.operands, *draft.lets, *sizes_of(draft, kernel.constants)}
            nearest = suggest(name, parameter_names(kernel.params) - taken)
            cure = nearest or ". Remove it, or pass it on with @let"
            raise MistakeError(f"the kernel has no parameter {name}{cure}")


def _dtype_of(array: Operand) -> Expression:
    return ["quoted", f"{array.name}.dtype", ["dtype", array.name]]


def _check_rank(operand: Operand, pointer: Type) -> None:
    view, axes = pointer.view, operand.shape
    if not view or view.order == FLAT or axes is None or any(map(starred, axes)):
        return
    rank = len(view.extents)
    may_have_lanes = not pointer.dtype or item_size(pointer.dtype) != view.width
    if len(axes) not in (rank, rank + may_have_lanes):
        raise MistakeError(
            f"{operand} has rank {len(axes)}, but the kernel takes `{pointer.spelled}`"
            f", which has rank {rank}. Give it as many axes"
        )


def _check_scalar(operand: Operand, type_: Type) -> None:
    takes = f"the kernel takes `{type_.spelled} {operand.name}`"
    if operand.is_array:
        raise MistakeError(
            f"{operand} is an array here, but {takes}. Make it a plain input"
        )
    if None in operand.default and not type_.is_tag:
        raise MistakeError(
            f"only a pointer can be None, and {takes}. Give it a number as its "
            "default, or no default"
        )


def _takes(pointer: Type, dtype: str) -> bool:
    """Return whether a pointer accepts an array of `dtype`."""
    if pointer.dtype:
        return dtype in fitting_dtypes(pointer.dtype)
    # Any integer can hold the bits of a narrow type.
    return pointer.stores in (None, dtype) or dtype.startswith(("int", "uint"))


def _with_scalar_properties(draft: Draft, scalars: Collection[str]) -> Draft:
    """Replace each array property of an operand in `scalars` with its fixed value."""

    def substituted(expression: Expression) -> Expression:
        match expression:
            case [property_, str(name), *_] if (
                property_ in _SCALAR_PROPERTIES and name in scalars
            ):
                return _SCALAR_PROPERTIES[property_]
            case [*parts]:
                return list(map(substituted, parts))
        return expression

    def each(expressions: Sequence[Expression]) -> list[Expression]:
        return list(map(substituted, expressions))

    operands = {
        name: operand._replace(
            shape=None if operand.shape is None else each(operand.shape),
            dtype=substituted(operand.dtype),
            default=each(operand.default),
        )
        for name, operand in draft.operands.items()
    }
    return replace(
        draft,
        operands=operands,
        lets={name: substituted(value) for name, value in draft.lets.items()},
        launch={tag: each(values) for tag, values in draft.launch.items()},
        requires=each(draft.requires),
        assumes=each(draft.assumes),
    )


def _fills(draft: Draft, leaf: Leaf, kind: str) -> list[Fill]:
    """Return what fills a leaf, given the kind of its name. A tuple fills its items."""
    path, name, type_ = leaf
    items = _items(draft.lets.get(name))
    count = len(type_.fields) if type_.vector and type_.fields else type_.count
    if type_.kind == "pointer":
        wanted, fits = "an array or None", kind in (ARRAY, NONE)
        if type_.view and has_slice(name, draft.lets):
            kind, wanted, fits = "a slice", "a whole array", False
    elif type_.is_tag:
        wanted, fits = "its value or None", kind in (NUMBER, NONE)
    elif type_.kind in _NUMBERS:
        wanted, fits = NUMBER, kind == NUMBER
    elif kind == MAP:
        wanted, fits = "another value", type_.size == TENSOR_MAP_BYTES and not count
    else:  # A struct takes a tuple or a caller's argument; a complex, also a number.
        wanted = f"a tuple of {count}" if count else "an argument"
        whole = name in draft.operands or "complex" in (type_.dtype or "")
        fits = len(items) == count if kind == TUPLE else kind == NUMBER and whole
    if not fits:
        raise MistakeError(
            f"{name} is {kind}, but the kernel takes `{type_.spelled} {name}`. "
            f"Give it {wanted}"
        )
    if not items:
        return [(path, name)]
    text = text_of(draft.lets[name])
    return [((*path, i), ["quoted", text, item]) for i, item in enumerate(items)]


def _items(expression: Expression) -> list[Expression]:
    """Return the items of a tuple expression, or [] for any other expression."""
    match expression:
        case ["quoted", _, ["tuple", *items]]:
            return list(items)
    return []
