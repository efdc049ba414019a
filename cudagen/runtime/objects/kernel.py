"""The objects that stand for kernels in a module."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from ..common.errors import suggest
from ..common.frozen import frozen
from ..cuda import configuring
from ..cuda.fast.native import NativeBase, call_natively
from ..launching.build import Key, Prototype
from ..launching.module import Module, registry
from ..types.signature import Param
from .launchable import Call, Launchable

if TYPE_CHECKING:
    from ..calls.explanation import Explanation


class _Presented(Launchable[Call]):
    """How a kernel or family shows itself, also to `help`, `inspect` and `pickle`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Gives `help()` each kernel's own text, made only when it is asked for.
        cls.__doc__ = property(cls._text)  # type: ignore[assignment]

    def _text(self) -> str:
        from . import signatures

        prototypes = self._dispatcher.prototypes()
        lines = [f"{each.name}{each.signature}" for each in prototypes]
        if functions := self._dispatcher.functions():
            lines[:0] = signatures.function_lines(self.name, functions)
        doc = self._module.docs.get(prototypes[0].family, "")
        return "\n".join([*lines, "", doc]).strip()

    @property
    def __signature__(self) -> Any:
        from . import signatures

        if functions := self._dispatcher.functions():
            return signatures.function_signature(functions)
        return signatures.launch_signature(self._dispatcher.prototypes())

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """Check a call, and tell what it would run and return. Nothing runs."""
        chooser = self._as_function().chooser
        from ..calls.explanation import explain

        return explain(chooser, args, kwargs, partial(member_of, self._module))

    def __reduce__(self) -> tuple[Any, ...]:
        if compiled := self._module.compiled:
            return cast(
                tuple[Any, ...], compiled.pickled(self._dispatcher.key, self.name)
            )
        return restore, (self._module.name, self._dispatcher.key, self.name)


@call_natively
class Kernel(NativeBase, _Presented[Call]):
    # Where targets differ, `symbol` and `params` are those of the lowest.

    __call__ = Launchable.__call__

    @property
    def symbol(self) -> str:
        return self._dispatcher.prototypes()[0].info.symbol

    @property
    def params(self) -> tuple[Param, ...]:
        return self._dispatcher.prototypes()[0].signature.params

    def handle(self, device: object = None) -> int:
        """Its `CUfunction` in a device's primary context, for the driver's calls."""
        dispatcher = self._dispatcher
        config = configuring.from_options(self._title, 1, 1, device=device)
        ordinal = dispatcher.build().back_end.place((), config)
        present = dispatcher.prototypes_on(ordinal, dispatcher.prototypes())
        return int(cast(Any, present[0].load(ordinal)).handle)

    def __repr__(self) -> str:
        return f"<kernel {self._title}{self._dispatcher.prototypes()[0].signature}>"


@call_natively
class Family(NativeBase, _Presented[Call]):
    # Overloads and template instances under one name. A call picks its member.

    __call__ = Launchable.__call__

    @property
    def members(self) -> tuple[Kernel[Call], ...]:
        prototypes = self._dispatcher.prototypes()
        return tuple({member_of(self._module, each): None for each in prototypes})

    def of(self, *arguments: str | int) -> Kernel[Call]:
        """The instance with these template arguments, as in `fill.of("float", 4)`."""
        name, prototypes = (
            instance_name(self.name, arguments),
            self._dispatcher.prototypes(),
        )
        found = instances_named(self._module, name)
        if len(found) == 1:
            return found[0]
        if found:
            raise KeyError(f"{name} is overloaded; pick from {self._title}.members")
        if compiled := self._module.compiled:
            return cast(Kernel[Call], compiled.instance(self.name, arguments))
        raise KeyError(
            f"{self._title} has no instance {name}"
            f"{suggest(name, (each.name for each in prototypes)) or '.'} "
            "In a package of your own, the `instantiate` setting adds instances."
        )

    def __repr__(self) -> str:
        return f"<family {self._title} of {len(self.members)}>"


def kernel_of(module: Module, key: Key, name: str) -> Any:
    if key not in module.kernels:
        kind = Family if key[0] == "family" else Kernel
        module.kernels.setdefault(key, kind(module, key, name))
    return module.kernels[key]


def member_of(module: Module, prototype: Prototype) -> Kernel[Any]:
    # A name survives a change of signature in a reload; a symbol may not.
    name, symbol = prototype.name, prototype.info.symbol
    targets = [
        t for each in module.build().find(("name", name)) for t in each.info.usage
    ]
    overloaded = len(targets) > len(set(targets))
    key = ("symbol", symbol) if overloaded else ("name", name)
    return cast(Kernel[Any], kernel_of(module, key, name))


def instance_name(family: str, arguments: tuple[str | int, ...]) -> str:
    words = (str(a).lower() if isinstance(a, bool) else str(a) for a in arguments)
    return f"{family}<{', '.join(words)}>"


def instances_named(module: Module, name: str) -> list[Kernel[Any]]:
    from ..description.spelling import canonical

    build = module.build()
    spell = partial(canonical, int64=build.description.int64)
    wanted, key = spell(name), ("family", name.partition("<")[0])
    found = {
        member_of(module, each): None
        for each in build.find(key)
        if wanted in map(spell, [each.name, *each.info.aliases])
    }
    return list(found)


@frozen("stdlib.restore")
def restore(module_name: str, key: Key, name: str) -> Any:
    """Unpickle a kernel."""
    if module_name not in registry:
        try:
            import_module(module_name)
        except ModuleNotFoundError as error:
            raise KeyError(
                f"{module_name} can be neither found in the stdlib nor imported; "
                "install or register it in this process too"
            ) from error
    return kernel_of(registry[module_name].imported(), key, name)
