"""The base of the class that each C++ struct gets."""

from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform

from .errors import Refusal, suggest
from .types.aggregates import Record

if TYPE_CHECKING:
    from .module import Module


@dataclass_transform(kw_only_default=True)
class Struct:
    """Built by keyword, and checked as arguments are. `bytes()` gives its memory."""

    # Dunder names, since every other name may be a field.
    __slots__ = ("__cudagen_type__", "__dict__")
    __cudagen_module__: ClassVar["Module"]

    def __init_subclass__(cls, module: "Module | None" = None) -> None:
        if module is not None:
            cls.__cudagen_module__ = module

    def __init__(self, /, **fields: Any) -> None:
        cls = type(self)
        generated = next(c for c in cls.__mro__ if "__cudagen_module__" in vars(c))
        record = cls.__cudagen_module__._code.types.of_class(generated.__name__)
        if not isinstance(record, Record):
            raise TypeError(f"{cls.__name__} is no longer in its reloaded module")
        object.__setattr__(self, "__cudagen_type__", record)
        for name, value in fields.items():
            _assign(self, name, value, TypeError)
        # No default is safe: zero would override the C++ struct's own initialisers.
        if missing := [f.name for f in record.fields if f.name not in fields]:
            raise TypeError(f"{cls.__name__} is missing {', '.join(missing)}")

    if not TYPE_CHECKING:  # Or checkers would allow every attribute.

        def __setattr__(self, name: str, value: Any) -> None:
            _assign(self, name, value, AttributeError)

    def __bytes__(self) -> bytes:
        return _record(self).convert(self, [])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Struct):
            return NotImplemented
        same_type = _record(self).layout() == _record(other).layout()
        return same_type and bytes(self) == bytes(other)

    def __repr__(self) -> str:
        names = (field.name for field in _record(self).fields)
        fields = ", ".join(f"{name}={vars(self)[name]!r}" for name in names)
        return f"{type(self).__name__}({fields})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), vars(self))


def _record(struct: Any) -> Record:
    record: Record = struct.__cudagen_type__
    return record


def _assign(struct: Struct, name: str, value: Any, unknown: type[Exception]) -> None:
    owner = type(struct).__name__
    types = {field.name: field.ctype for field in _record(struct).fields}
    if name not in types:
        raise unknown(f"{owner} has no field {name}{suggest(name, types)}")
    try:
        types[name].convert(value, [])
    except Refusal as refusal:
        raise refusal.within(name, types[name].name).error(owner) from None
    vars(struct)[name] = value


def _restore(cls: type[Struct], fields: dict[str, Any]) -> Struct:
    return cls(**fields)
