"""`Struct`, the base of the class that each C++ or WGSL struct gets."""

from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from ..arrays.readers import is_dynamo_tracing
from ..dispatch.struct_plans import StructPlans
from ..errors import NoMemory, Refusal, suggest
from ..frozen import frozen
from ..modules.module import Module
from ..types.aggregates import StructType


@dataclass_transform(kw_only_default=True)
class Struct:
    """The base of a module's struct classes, whose instances are passed to kernels.

    Build one with every field by keyword. Each field is checked when it is assigned, as
    an argument of its type would be. The struct holds references to the objects that it
    was given, keeps them alive, and reads them again at each launch. `bytes()` gives
    its memory, and two structs are equal if their types and bytes are.

    Args:
        **fields: A value for each field.

    Raises:
        TypeError: A field is missing or unknown, or has the wrong type.

    Example:
        ```python
        blend = shapes.Blend(mode=shapes.Mode.Add, range=(0, 2), source=x)
        blend.range = (0, 1)
        shapes.apply.forall(4)(4, blend, y)
        ```
    """

    # Dunder names, since every other name may be a field.
    __slots__ = ("__cudagen_given__", "__cudagen_type__", "__dict__")
    __cudagen_module__: ClassVar[Module]
    __cudagen_class__: ClassVar[tuple[str, str]]  # the module's name, and the class's
    __cudagen_plans__: ClassVar[StructPlans]

    def __init_subclass__(cls, module: Module | None = None) -> None:
        if module is not None:
            cls.__cudagen_module__ = module
            cls.__cudagen_class__ = module.name, cls.__name__
            cls.__cudagen_plans__ = StructPlans(module)

    def __init__(self, /, **fields: Any) -> None:
        if is_dynamo_tracing():  # The traced call will rebuild it, with every check.
            # Before torch 2.13, Dynamo can neither list nor update a `__dict__`.
            object.__setattr__(self, "__cudagen_given__", tuple(fields))
            for name, value in fields.items():
                object.__setattr__(self, name, value)
            return
        _set_given(self, tuple(fields))
        if type_ := self.__cudagen_plans__(**fields):
            _set_type(self, type_)
            _set_fields(self, fields)
        else:
            _check_and_fill(self, fields)

    if not TYPE_CHECKING:  # A type checker that saw these would allow any attribute.

        def __setattr__(self, name: str, value: object) -> None:
            if is_dynamo_tracing() and name in self.__cudagen_given__:
                object.__setattr__(self, name, value)
            else:
                _assign(self, name, value, AttributeError)

        def __getattr__(self, name: str) -> Any:
            # A struct built under torch.compile is unchecked, so check it at first use.
            if name == "__cudagen_type__" and not is_dynamo_tracing():
                _set_type(self, _type_of(type(self)(**vars(self))))
                return _type_of(self)
            return object.__getattribute__(self, name)  # It raises the usual error.

    def __bytes__(self) -> bytes:
        return _type_of(self).convert(self, [])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Struct):
            return NotImplemented
        same_type = _type_of(self).identity == _type_of(other).identity
        return same_type and bytes(self) == bytes(other)

    def __repr__(self) -> str:
        names = (field.name for field in _type_of(self).fields)
        fields = ", ".join(f"{name}={vars(self)[name]!r}" for name in names)
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (type(self), vars(self))


# These are faster than `object.__setattr__`, which must look each name up.
_set_given = vars(Struct)["__cudagen_given__"].__set__
_set_type = vars(Struct)["__cudagen_type__"].__set__
_set_fields = vars(Struct)["__dict__"].__set__


def _check_and_fill(struct: Struct, fields: dict[str, Any]) -> None:
    """Build a struct on the slow path, and make a plan for the next one like it."""
    cls = type(struct)
    _, name = cls.__cudagen_class__
    type_ = cls.__cudagen_module__.build().types.of_class(name)
    if not isinstance(type_, StructType):
        raise TypeError(f"{cls.__name__} is no longer in its reloaded module")
    _set_type(struct, type_)
    have_memory = [_assign(struct, *field, TypeError) for field in fields.items()]
    # Require every field: a default of zero would override the C++ initialisers.
    if len(vars(struct)) < len(type_.fields):
        missing = (f.name for f in type_.fields if f.name not in vars(struct))
        raise TypeError(f"{cls.__name__} is missing {', '.join(missing)}")
    if all(have_memory):
        cls.__cudagen_plans__.learn(name, type_, fields)


def _type_of(struct: Any) -> StructType:
    type_: StructType = struct.__cudagen_type__
    return type_


def _assign(struct: Struct, name: str, value: object, unknown: type[Exception]) -> bool:
    """Check a field's value and store it. An unknown name raises `unknown`.

    Returns False if the value holds an array with no memory, such as a traced one.
    """
    has_memory = True
    owner, types = type(struct).__name__, _type_of(struct).field_types
    if name not in types:
        raise unknown(f"{owner} has no field {name}{suggest(name, types)}")
    try:
        types[name].convert(value, [])
    except NoMemory:
        has_memory = False
    except Refusal as refusal:
        raise refusal.within(name, types[name].name).error(owner) from None
    vars(struct)[name] = value
    return has_memory


@frozen("structs._restore")
def restore(cls: type[Struct], fields: dict[str, Any]) -> Struct:
    """Unpickle a struct. Format 1 may spell a Greek letter as nvcc does: `_u03b1`."""
    renamed = cls.__cudagen_module__.build().description.renamed
    return cls(**{renamed.get(name, name): value for name, value in fields.items()})
