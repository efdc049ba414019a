"""A kernel as plain data, so that another process can load it with no compiler."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from types import new_class
from typing import Any, NamedTuple, Self, cast

from ...runtime.api.declarations import Declarations
from ...runtime.api.kernel import instances_named
from ...runtime.api.structs import Struct
from ...runtime.contracts.member import Member
from ...runtime.dispatch.calls import Call
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.lookup import function_of
from ...runtime.modules.build import Key
from ...runtime.modules.module import Module
from ...runtime.schema import formats
from ...runtime.schema.contracts import Value
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Target
from ...runtime.types.signature import Args, Kwargs

Enumerators = tuple[tuple[str, int], ...]


class Code(NamedTuple):
    """One build of a module."""

    display_name: str
    description: str
    images: tuple[Image, ...]
    structs: tuple[str, ...]  # the names of its structs' classes
    enums: tuple[tuple[str, Enumerators], ...]  # by the names of their classes

    @classmethod
    def of(cls, module: Module) -> Self:
        """Copy a module's build. The module may belong to a standalone package."""
        build = module.build()
        images = (
            Image(*image)._replace(target=image.target and Target(*image.target))
            for image in build.images
        )
        description = formats.write(build.description)
        structs, enums = structs_of(module), tuple(_enums_of(module))
        return cls(module.display_name, description, tuple(images), structs, enums)

    def module(self) -> Module:
        """Make a module that has this code, and nothing loaded yet."""
        module = Module(self.display_name, self.display_name, ())
        add_structs(module, self.structs)
        for name, enumerators in self.enums:
            module.namespace[name] = cast(Any, IntEnum)(name, enumerators)
        Declarations(module).define((), self.description, *self.images)
        return module


class Runnable(NamedTuple):
    """A function to run in the worker, or a *variant*: a member with tuned values."""

    code: Code
    key: Key
    symbol: str = ""  # for a variant, its member's symbol, which tells overloads apart
    lets: Mapping[str, Value] = {}  # its tuned values, other than template arguments

    def function(self, module: Module) -> Function:
        """Find the function in a module that was made from `code`."""
        if not self.symbol:
            return function_of(module, self.key)
        return function_of(
            module, ("name", instances_named(module, self.key[1])[0].name)
        )

    def read(self, module: Module, args: Args, kwargs: Kwargs) -> Call:
        """Read a call's arguments. A variant becomes the call's only candidate."""
        call = self.function(module).read(args, kwargs, has_driver=True)
        if not self.symbol:
            return call
        return call._replace(candidates=self.variants(call.candidates))

    def variants(self, members: Sequence[Member]) -> list[Member]:
        """Return the member that has `symbol`, with this variant's tuned values."""
        overloads = [member.overload for member in members]
        same = [each for each in overloads if each.info.symbol == self.symbol]
        return [Member(each, self.lets) for each in same or overloads]


def structs_of(module: Module) -> tuple[str, ...]:
    """Return the names of a module's struct classes."""
    return tuple(
        name
        for name, value in module.namespace.items()
        if isinstance(value, type) and hasattr(value, "__cudagen_class__")
    )


def _enums_of(module: Module) -> Iterator[tuple[str, Enumerators]]:
    for name, value in module.namespace.items():
        if isinstance(value, type) and issubclass(value, IntEnum):
            yield name, tuple((n, int(item)) for n, item in value.__members__.items())


def add_structs(module: Module, names: Sequence[str]) -> None:
    """Give a module its own classes for these structs."""
    for name in names:
        module.namespace[name] = new_class(name, (Struct,), {"module": module})
