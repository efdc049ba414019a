"""The object that stands for a shader's compute entry."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast

from ..description.schema import Dimensions
from ..launching.build import Prototype
from ..launching.config import dimensions
from ..launching.module import Module
from ..objects import signatures
from ..objects.kernel import restore
from ..objects.launchable import Call, Extent
from ..types.signature import Param

if TYPE_CHECKING:
    from ..calls.explanation import Explanation
    from .calling import Caller
    from .dispatching import Dispatcher, Options


class _OwnDoc(Generic[Call]):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = property(lambda self: self._text())  # type: ignore[assignment]


class Entry(_OwnDoc[Call]):
    __iter__ = None  # Or Python would iterate by calling __getitem__.

    def __init__(self, module: Module, name: str) -> None:
        self.name, self._module, self._title = name, module, f"{module.title}.{name}"
        self._key = "name", name
        module.after_install.append(self._forget)

    def _prototype(self) -> Prototype:
        if found := self._module.build().find(self._key):
            return found[0]
        raise RuntimeError(
            f"{self._title} is no longer in its module, which was reloaded"
        )

    @cached_property
    def _dispatcher(self) -> "Dispatcher":
        from .dispatching import Dispatcher

        return Dispatcher(self._prototype())

    @cached_property
    def _caller(self) -> "Caller":
        from .calling import Caller

        return Caller(self._prototype())

    def _forget(self) -> None:
        """Both belong to one build."""
        for name in "_dispatcher", "_caller":
            vars(self).pop(name, None)

    def __getitem__(self, groups: Extent) -> Call:
        """`entry[x]`, `entry[x, y]` or `entry[x, y, z]`, counted in workgroups."""
        options = dimensions(self._title, "groups", groups), None, ()
        return partial(self._dispatch, options)  # type: ignore[return-value]

    def configure(
        self,
        groups: Extent,
        device: object = None,
        overrides: Mapping[Any, float] | None = None,
    ) -> Call:
        """The full dispatch. The result can be kept, and shared by threads."""
        counts = dimensions(self._title, "groups", groups)
        options = counts, *self._dispatcher.options(device, overrides or {})
        return cast(Call, partial(self._dispatch, options))

    def _dispatch(self, options: "Options", /, *args: Any, **kwargs: Any) -> None:
        self._dispatcher.dispatch(options, args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._caller.call(args, kwargs)

    def explain(self, /, *args: object, **kwargs: object) -> "Explanation":
        """Check a call, and tell what it would run and return. Nothing runs."""
        return self._caller.explain(self, args, kwargs)

    @property
    def params(self) -> tuple[Param, ...]:
        return self._prototype().signature.params

    @property
    def workgroup_size(self) -> Dimensions:
        """With each override as `SPIRV` has it."""
        return cast(Dimensions, self._prototype().info.needs.block)

    @property
    def __signature__(self) -> Any:
        prototype = self._prototype()
        if prototype.contract:
            return signatures.function_signature([prototype])
        return signatures.launch_signature([prototype])

    def _text(self) -> str:
        prototype = self._prototype()
        lines = [f"{self.name}[groups]{prototype.signature}"]
        if prototype.contract:
            lines.insert(0, signatures.function_lines(self.name, [prototype])[0])
        return "\n".join([*lines, "", self._module.docs[self.name]]).strip()

    def __repr__(self) -> str:
        return f"<entry {self._title}{self._prototype().signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self._module.name, self._key, self.name)


if TYPE_CHECKING:  # As in `objects/typed_functions.py`.
    _Own = TypeVar("_Own", bound=Callable[..., Any], covariant=True)

    class FunctionEntry(Entry[Call], Generic[Call, _Own]):
        @property
        def __call__(self) -> _Own: ...

    class DeclaresEntry(Protocol[_Own]):
        def __call__(self, stub: Call, /) -> FunctionEntry[Call, _Own]: ...
