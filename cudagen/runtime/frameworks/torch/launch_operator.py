"""The object that `torch_op` returns: a kernel, and a function that gives its grid.

A call of it takes the same path as a call of a function. It launches at once if nothing
in torch intercepts it, and otherwise goes through `dynamo` and `operators`. So it needs
no operator of its own, and runs the new code after a reload.

`RegisteredOperator` adds an entry in `torch.library`, for the tools that ask for one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import partial
from hashlib import sha256
from itertools import count
from typing import Any, NamedTuple

from ...arrays.readers import is_dynamo_tracing
from ...dispatch.dispatcher import Dispatcher, dispatcher_of
from ...modules.build import Key
from ...modules.module import Module, lock
from ...types.aggregates import StructType
from ...types.base import CType, Field
from ...types.numbers import Bool, Floating, Integer
from ...types.pointer import Pointer
from ...types.signature import Args, Kwargs
from ..arguments import Leaves, Structure, flatten, locate_arguments, unflatten
from ..specialization import digest
from . import autograd, dynamo, operators, pickling
from .hooks import offer_operators
from .library import Tensor, adapter, do_nothing, register_effect, torch

GetShape = Callable[..., tuple[Any, ...]]  # the `launch` of `torch_op`
Restore = Callable[[Any, GetShape], object]  # what a pickle calls to make it again

_serials = defaultdict[str, "count[int]"](count)  # by the kernel's display name

# A graph holds only a `LaunchOperator`'s name, so this keeps the operator alive.
_in_graphs: set["LaunchOperator"] = set()


class LaunchOperator:
    """A plain launch that torch can trace. A copy of a `torch_op` has this class."""

    def __init__(self, kernel: Any, get_shape: GetShape, restore: Restore) -> None:
        self._kernel, self._get_shape, self._restore = kernel, get_shape, restore
        self.module: Module = kernel._module
        self.display_name: str = kernel._display_name
        self._interface = _Interface(self.module, kernel._home[1])
        with lock:
            serial = next(_serials[self.display_name])
        self.name = f"{self.display_name}#{serial}"
        operators.launchers[self.name] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if is_dynamo_tracing():
            dynamo.trace(self.name, None, self.module.revision, args, kwargs)
            return
        _, args = self.interface().bind(args, kwargs)
        structure, leaves = flatten(args, {})
        if not adapter.find_handler(leaves):
            self.launch(*args)
            return
        if adapter.is_intercepted(leaves):
            _in_graphs.add(self)
        operators.dispatch(self.operation(structure, leaves), leaves)

    def launch(self, *args: Any) -> None:
        """Launch the kernel on real tensors, unless its grid is empty."""
        shape = tuple(self._get_shape(*args))
        grid = shape[0]
        is_empty = 0 in grid if isinstance(grid, (tuple, list)) else grid == 0
        if not is_empty:
            self._kernel[shape](*args)

    def interface(self) -> "_Interface":
        """Return the kernel's parameters and effects, as of its latest reload."""
        if self._interface.revision != self.module.revision:
            self._interface = _Interface(self.module, self._kernel._home[1])
        return self._interface

    def operation(self, structure: Structure, leaves: Leaves) -> "_Launch":
        return _Launch(self, structure, leaves)

    def __repr__(self) -> str:
        return f"<torch operator of {self.display_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore, (self._kernel, pickling.picklable(self._get_shape))

    def __copy__(self) -> "LaunchOperator":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> object:
        # If `get_shape` is a model's method, it must be bound to the model's copy.
        get_shape = deepcopy(self._get_shape, memo)
        if get_shape is self._get_shape:
            return self
        return self._restore(self._kernel, get_shape)


class _Launch:
    """The `Operation` of a `LaunchOperator`."""

    changes = "parameters or its use of variables"
    result_count = 0

    def __init__(
        self, launcher: LaunchOperator, structure: Structure, leaves: Leaves
    ) -> None:
        interface = launcher.interface()
        self._launcher, self.display_name = launcher, launcher.display_name
        self.callee: tuple[str, Key | None] = launcher.name, None
        self.is_ordered, self.digests = interface.is_ordered, interface.digests
        self.structure = structure

        schema, args = interface.bind(*unflatten(structure, leaves))
        located = locate_arguments(structure)
        self._written_fields = {
            located[position].leaves[0]: field
            for position, field in schema.written.items()
            if args[position] is not None
        }
        self.written: Sequence[int] = list(self._written_fields)

    def run(self, leaves: Leaves) -> Sequence[Tensor]:
        args, _ = unflatten(self.structure, leaves)
        self._launcher.launch(*args)
        return ()

    def fake(self, leaves: Leaves) -> Sequence[Tensor]:
        return ()

    def track(self, leaves: Leaves) -> Sequence[Tensor]:
        with autograd.no_derivative(self.display_name, leaves, self._written_fields):
            return operators.dispatch(self, leaves)


class _Schema(NamedTuple):
    """The parameters of the overloads that take the same kinds of argument."""

    names: list[str]
    kinds: tuple[str, ...]  # of each parameter: "tensor", "vector" or "number"
    written: dict[int, Field]  # the non-const pointers, by position
    text: str  # in torch's notation


class _Interface:
    """What torch must know of a kernel or family, in one revision of its module."""

    def __init__(self, module: Module, key: Key) -> None:
        with lock:
            self.revision, dispatcher = module.revision, dispatcher_of(module, key)
        self._display_name, self.schemas = dispatcher.display_name, _schemas(dispatcher)
        self.is_ordered = any(each.effects.is_ordered for each in dispatcher.overloads)
        self.digests = [digest([each.text for each in self.schemas], self.is_ordered)]

    def bind(self, args: Args, kwargs: Kwargs) -> tuple[_Schema, Args]:
        """Return the schema that a call fits, and all its arguments by position."""
        for schema in self.schemas:
            keywords = schema.names[len(args) :]
            if kwargs.keys() == set(keywords):
                values = *args, *(kwargs[name] for name in keywords)
                if tuple(map(_kind_of_value, values)) == schema.kinds:
                    return schema, values
        takes = " or ".join(
            _listed(map("{}: {}".format, schema.names, schema.kinds))
            for schema in self.schemas
        )
        got = [type(value).__name__ for value in args]
        got += [f"{name}={type(value).__name__}" for name, value in kwargs.items()]
        raise TypeError(
            f"the torch_op of {self._display_name} takes {takes}, but got"
            f" {_listed(got)}"
        )


def _listed(items: Iterable[str]) -> str:
    return f"({', '.join(items)})"


def _kind_of_value(value: object) -> str:
    if value is None or isinstance(value, torch.Tensor):
        return "tensor"
    return "vector" if isinstance(value, (tuple, list)) else "number"


def _kind_of_type(ctype: CType) -> str:
    if isinstance(ctype, Pointer):
        return "tensor"
    return "vector" if isinstance(ctype, StructType) else "number"


def _schemas(dispatcher: Dispatcher) -> list[_Schema]:
    groups = defaultdict[tuple[str, ...], list[list[Field]]](list)
    for overload in dispatcher.overloads:
        fields = overload.signature.fields
        groups[tuple(_kind_of_type(field.ctype) for field in fields)].append(fields)
    return [_merge(dispatcher.display_name, *group) for group in groups.items()]


def _merge(
    display_name: str, kinds: tuple[str, ...], overloads: list[list[Field]]
) -> _Schema:
    """Return one schema that takes what any of these overloads takes."""
    names, declarations, written = [], [], {}
    for position, fields in enumerate(zip(*overloads, strict=True)):
        types = {_torch_type(display_name, field) for field in fields}
        if "Tensor(!)?" in types:
            written[position] = fields[0]
            declared = f"Tensor(a{position}!)?"
        elif len(types) == 1:
            (declared,) = types
        else:
            declared = "Scalar[]" if kinds[position] == "vector" else "Scalar"
        names.append(fields[0].name)
        declarations.append(f"{declared} {_ascii(fields[0].name)}")
    return _Schema(names, kinds, written, f"{_listed(declarations)} -> ()")


def _torch_type(display_name: str, field: Field) -> str:
    ctype = field.ctype
    if isinstance(ctype, Pointer):
        return "Tensor?" if ctype.const else "Tensor(!)?"
    if isinstance(ctype, StructType) and ctype.vector:
        return f"{_number_type(ctype.fields[0].ctype)}[]"
    if number := _number_type(ctype):
        return number
    raise TypeError(
        f"{display_name}: {field.name} is `{ctype.name}`, which a torch operator "
        "cannot take; it needs C++ pointers, numbers and vectors"
    )


def _number_type(ctype: CType) -> str | None:
    if isinstance(ctype, Bool):
        return "bool"
    if isinstance(ctype, Integer):  # A SymInt is signed, and has 64 bits.
        return "SymInt" if ctype.high < 2**63 else "Scalar"
    return "float" if isinstance(ctype, Floating) else None


def _ascii(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda letter: f"_u{ord(letter[0]):04x}", name)


_library = torch.library.Library("cudagen", "FRAGMENT")


class RegisteredOperator(LaunchOperator, torch.library.CustomOpDef):  # type: ignore[misc]
    """A `LaunchOperator` that is also in `torch.ops.cudagen`, with the kernel's schema.

    That entry only forwards to `__call__`. `torch.library.opcheck` needs it, and graphs
    that cudagen 0.2 exported call it by name.
    """

    def __init__(
        self,
        kernel: Any,
        get_shape: GetShape,
        restore: Restore,
        name: str,
        schema: _Schema,
    ) -> None:
        LaunchOperator.__init__(self, kernel, get_shape, restore)
        torch.library.CustomOpDef.__init__(
            self, "cudagen", name, schema.text, self.launch
        )
        self.register_kernel(None)(self.launch)
        self.register_fake(do_nothing)
        if not schema.written:  # Otherwise it would be dropped as dead code.
            register_effect(self._opoverload)
        for key in "AutogradCUDA", "AutogradCPU":  # The latter is for pinned memory.
            _library.impl(name, self.__call__, key)
        _in_graphs.add(self)


def register(kernel: Any, get_shape: GetShape, restore: Restore) -> RegisteredOperator:
    """Make the operator of a kernel, with one overload in torch for each schema."""
    offer_operators()  # A package with no functions has not done so.
    with lock:
        schemas = _schemas(kernel._dispatcher)
        name = _unused_name(kernel._display_name, schemas)
        define = partial(RegisteredOperator, kernel, get_shape, restore)
        if len(schemas) == 1:
            return define(name, schemas[0])
        overloads = [
            define(f"{name}.form{index}", schema)
            for index, schema in enumerate(schemas)
        ]
    return overloads[0]  # Calling any of them picks among all the schemas.


def _unused_name(display_name: str, schemas: list[_Schema]) -> str:
    # Inductor's disk cache knows an operator by its name alone, so hash the schemas.
    text = "".join(schema.text for schema in schemas)
    suffix = sha256(text.encode()).hexdigest()[:8]
    name = stem = re.sub(r"\W+", "_", f"{display_name}.{suffix}", flags=re.ASCII)
    serial = 1
    while hasattr(torch.ops.cudagen, name):  # The kernel has another `torch_op`.
        serial += 1
        name = f"{stem}_{serial}"
    return name
