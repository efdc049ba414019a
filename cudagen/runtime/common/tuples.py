"""A `NamedTuple` that is quick to define, for the modules of a first launch.

typing's compiles a constructor for each class, and inspects every annotation. A module
that uses this one must postpone its annotations.
"""

from collections import _tuplegetter  # type: ignore[attr-defined]
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]

_new = tuple.__new__


class _Fields(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        fields = tuple(body.get("__annotations__", ()))
        body["_field_defaults"] = {each: body[each] for each in fields if each in body}
        body["_defaults"] = tuple(body["_field_defaults"].values())
        body |= {each: _tuplegetter(index, None) for index, each in enumerate(fields)}
        body |= {"_fields": fields, "__match_args__": fields, "__slots__": ()}
        return super().__new__(cls, name, bases, body)


class _Tuple(tuple[Any, ...], metaclass=_Fields):
    def __new__(cls: Any, /, *values: Any, **named: Any) -> Any:
        missing = len(cls._fields) - len(values)
        if not (missing or named):
            return _new(cls, values)
        if not named and 0 < missing <= len(cls._defaults):
            return _new(cls, values + cls._defaults[-missing:])
        rest, known = cls._fields[len(values) :], cls._field_defaults | named
        if missing < 0 or not named.keys() <= set(rest) <= known.keys():
            raise TypeError(f"{cls.__name__} takes {', '.join(cls._fields)}")
        return _new(cls, (*values, *map(known.__getitem__, rest)))

    @classmethod
    def _make(cls: Any, values: Any) -> Any:
        made = _new(cls, values)
        return made if len(made) == len(cls._fields) else cls(*made)

    def _replace(self: Any, /, **changes: Any) -> Any:
        made = _new(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {min(changes)}")
        return made

    def _asdict(self: Any) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({', '.join(fields)})"


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = _Tuple
