"""A plain launch as an operator, whose schema is the kernel's own parameters."""

import re
import weakref
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

from ...arrays.array import TRACKED
from ...arrays.readers import is_dynamo_tracing, library_of
from ...dispatch.dispatcher import Dispatcher, dispatcher_of
from ...errors import Refusal
from ...modules.module import Module, lock
from ...types.aggregates import StructType
from ...types.base import CType, Field
from ...types.numbers import Bool, Floating, Integer
from ...types.pointer import Pointer
from ...types.signature import Args, Kwargs
from .dynamo import plain_operators, trace_launch
from .inductor import keep_offsets
from .missing_gradients import is_underivable, mark_underivable
from .ordering import TOKEN, in_order, register_effect
from .release import torch

Shape = Callable[..., tuple[Any, ...]]

_tensors: Any = library_of(torch.Tensor)
_library = torch.library.Library("cudagen", "FRAGMENT")
_TOKEN_NAME = TOKEN.split()[-1]
# A graph knows an operator only by its name. A copy that is in none can be freed.
_kept: set["PlainOperator"] = set()


_READ, _WRITTEN = "Tensor?", "Tensor(!)?"

# The fields at each position of the members that one schema stands for.
_Columns = Sequence[Sequence[Field]]


class Schema(NamedTuple):
    parameters: tuple[str, ...]  # as torch declares them
    written: dict[int, Field]  # by position

    def __str__(self) -> str:
        return f"({', '.join(self.parameters)}) -> ()"

    def mutated_names(self) -> list[str]:
        return [_ascii(field.name) for field in self.written.values()]


def schemas_of(dispatcher: Dispatcher) -> list[Schema]:
    """Return one for each way in which members and targets take tensors and lists."""
    groups: dict[object, list[list[Field]]] = {}
    for overload in dispatcher.overloads:
        fields = overload.signature.fields
        form = tuple(
            (isinstance(ctype, Pointer), isinstance(ctype, StructType))
            for _, ctype, _ in fields
        )
        groups.setdefault(form, []).append(fields)
    columns = (list(zip(*lists, strict=True)) for lists in groups.values())
    return [_schema(dispatcher.display_name, each) for each in columns]


def _schema(display_name: str, columns: _Columns) -> Schema:
    declared, written = [], {}
    for index, same in enumerate(columns):
        kinds = {_schema_type(display_name, field) for field in same}
        if _WRITTEN in kinds:
            kind, written[index] = _WRITTEN.replace("!", f"a{index}!"), same[0]
        elif len(kinds) == 1:
            (kind,) = kinds
        else:
            kind = "Scalar[]" if isinstance(same[0].ctype, StructType) else "Scalar"
        declared.append(f"{kind} {_ascii(same[0].name)}")
    return Schema(tuple(declared), written)


def _ascii(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda letter: f"_u{ord(letter[0]):04x}", name)


def _schema_type(display_name: str, field: Field) -> str:
    ctype = field.ctype
    if isinstance(ctype, Pointer):
        return _READ if ctype.const else _WRITTEN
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


class _Traits(NamedTuple):
    """What a graph with the operator relies on. A reload may change it."""

    schemas: tuple[str, ...]
    is_ordered: bool


class PlainOperator(torch.library.CustomOpDef):  # type: ignore[misc]
    """What `torch_op` returns.

    It stands for the torch operator that suits the kernel's current build, and has
    that one's attributes. Its base only lets `torch.library` take it, and is not
    initialised.
    """

    def __init__(
        self,
        kernel: Any,
        module: Module,
        launch: Shape,
        reduce: Callable[..., Any],
        is_copy: bool,
    ) -> None:
        """`reduce` gives the pickled form of a kernel and a launch."""
        self._kernel, self.module = kernel, module
        self._launch, self._reduce = launch, reduce
        self._traits: _Traits | None = None
        self._key = ""
        self._follow_module()
        plain_operators[self._key] = self
        if not is_copy:
            _kept.add(self)

    @property
    def _dispatcher(self) -> Dispatcher:
        return dispatcher_of(self.module, self._kernel._home[1])

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if is_dynamo_tracing():
            trace_launch(self._key, self.module.revision, args, kwargs)
            return
        if self._revision != self.module.revision:
            self._follow_module()
        every = (*args, *kwargs.values()) if kwargs else args
        is_traced = _tensors.is_intercepted(every)
        if is_traced:
            _kept.add(self)
            keep_offsets(self._written(args, kwargs))
        if is_traced and self._ordered:
            call = partial(self._ordered, *args, **kwargs)
            in_order(lambda token: call(**{_TOKEN_NAME: token}), every)
        else:
            self._plain(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_plain" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._plain, name)

    def __repr__(self) -> str:
        return f"<torch operator of {self._dispatcher.display_name}>"

    def __reduce__(self) -> Any:
        return self._reduce(self._kernel, self._launch)

    def __copy__(self) -> "PlainOperator":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "PlainOperator":
        launch = deepcopy(self._launch, memo)  # A method follows the copy of its model.
        if launch is self._launch:
            return self
        return PlainOperator(self._kernel, self.module, launch, self._reduce, True)

    def _written(self, args: Args, kwargs: Kwargs) -> list[Any]:
        """Return the arguments that any overload mutates."""
        places = {index for schema in self._schemas for index in schema.written}
        names = {name for schema in self._schemas for name in schema.mutated_names()}
        found = [value for index, value in enumerate(args) if index in places]
        return found + [value for name, value in kwargs.items() if name in names]

    def _follow_module(self) -> None:
        """Define new torch operators, unless the last ones suit the kernel as it is."""
        with lock:
            schemas, overloads = (
                schemas_of(self._dispatcher),
                self._dispatcher.overloads,
            )
            is_ordered = any(each.effects.is_ordered for each in overloads)
            traits = _Traits(tuple(map(str, schemas)), is_ordered)
            if traits != self._traits:
                display_name, run = self._dispatcher.display_name, partial(
                    _run_weakly, weakref.ref(self), traits
                )
                name = _unused_name(display_name, "".join(traits.schemas))
                define = partial(_define_overloads, display_name, schemas, run)
                self._plain = define(name, has_token=False)
                self._ordered = is_ordered and define(f"{name}_ordered", has_token=True)
                self._schemas, self._traits = schemas, traits
                self._key = self._key or name
            self._revision = self.module.revision

    def _run(self, traits: _Traits, *args: Any) -> None:
        if self._revision != self.module.revision:
            self._follow_module()
        if traits != self._traits:
            raise RuntimeError(
                f"{self._dispatcher.display_name} has other parameters, or another use"
                " of variables, than this graph was traced with; export the graph"
                " again"
            )
        shape = tuple(self._launch(*args))
        grid = shape[0]
        if not (0 in grid if isinstance(grid, (tuple, list)) else grid == 0):
            self._kernel[shape](*args)


def _run_weakly(owner: Callable[[], Any], traits: _Traits, *args: Any) -> None:
    owner()._run(traits, *args)


def _unused_name(display_name: str, schemas: str) -> str:
    # Inductor's disk cache knows an operator by its name alone.
    digest = sha256(schemas.encode()).hexdigest()[:8]
    name = stem = re.sub(r"\W+", "_", f"{display_name}.{digest}", flags=re.ASCII)
    serial = 1
    while hasattr(torch.ops.cudagen, name):  # The same kernel, launched another way.
        serial += 1
        name = f"{stem}_{serial}"
    return name


def _define_overloads(
    display_name: str, schemas: list[Schema], run: Any, name: str, has_token: bool
) -> Any:
    if len(schemas) == 1:
        return _define(display_name, schemas[0], run, name, has_token)
    for index, schema in enumerate(schemas):
        _define(display_name, schema, run, f"{name}.form{index}", has_token)
    return getattr(torch.ops.cudagen, name)


def _define(
    display_name: str, schema: Schema, run: Any, name: str, has_token: bool
) -> Any:
    count, mutated = len(schema.parameters), schema.mutated_names()
    if has_token:
        schema = schema._replace(parameters=(*schema.parameters, TOKEN))
        mutated.append(_TOKEN_NAME)
    operator = torch.library.custom_op(
        f"cudagen::{name}",
        lambda *args: run(*args[:count]),
        mutates_args=mutated,
        schema=str(schema),
    )
    operator.register_fake(lambda *args: None)
    if not mutated:  # It prints or sets a variable, and would be dropped as dead code.
        register_effect(operator._opoverload)
    for key in "AutogradCUDA", "AutogradCPU":  # The latter, for pinned memory.
        _library.impl(
            name, partial(_under_autograd, display_name, schema, operator), key
        )
    return operator


def _under_autograd(
    display_name: str, schema: Schema, operator: Any, *args: Any
) -> None:
    """Run the operator, so that asking for a gradient through it raises."""
    is_watched = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
    if not (is_watched or torch.autograd.forward_ad._current_level >= 0):
        with torch._C._AutoDispatchBelowAutograd():
            operator(*args)
        return
    written = {i: args[i] for i in schema.written if args[i] is not None}
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    tracked = [each for each in tensors if is_watched and each.requires_grad]
    for index, tensor in written.items():
        if is_watched and tensor.requires_grad and not is_underivable(tensor):
            way_out = "call it in a torch.autograd.Function or under torch.no_grad()"
            field, refusal = schema.written[index], Refusal(
                ValueError, TRACKED, way_out
            )
            raise refusal.within(field.name, field.ctype.name).error(display_name)
    inexact = [t for t in written.values() if t.is_floating_point() or t.is_complex()]
    message = (
        f"{display_name}: an operator from torch_op has no derivative. Give the kernel"
        " a contract with @backward, call it in a torch.autograd.Function, or"
        " .detach() what it reads"
    )
    is_transformed = tracked and torch._C._are_functorch_transforms_active()
    if inexact and (is_transformed or any(map(_has_tangent, tensors))):
        raise NotImplementedError(message)
    with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
        operator(*args)
    for tensor in inexact if tracked else ():
        mark_underivable(message, tensor, [t for t in tracked if t is not tensor])


def _has_tangent(tensor: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
