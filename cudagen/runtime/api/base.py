"""What CUDA's kernels and shaders' entries share: how they are found, shown and saved."""

from collections.abc import Callable, Sequence
from importlib import import_module
from inspect import Parameter, Signature
from typing import Any, Generic, SupportsIndex, TypeVar

from ..dispatch.dispatcher import Dispatcher, dispatcher_of
from ..dispatch.explanation import Explanation, explain
from ..dispatch.function import Function, function_of
from ..frozen import frozen
from ..modules.build import Key, Overload
from ..modules.module import Module, registry
from ..schema.contracts import Contract, parameters_of, show_function

# A whole function type, where a ParamSpec would keep only the first overload.
Call = TypeVar("Call", bound=Callable[..., None])
Extent = SupportsIndex | Sequence[SupportsIndex]


class KernelBase(Generic[Call]):
    """A kernel of a module, by name. It follows its module through a reload."""

    __iter__ = None  # Or Python would iterate by calling __getitem__.
    _HOW_TO_LAUNCH = ""  # ends the error for calling one that has no contract

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `help()` gives each kernel's own text, which is made only when it is asked for.
        cls.__doc__ = _OwnDoc(cls.__doc__)  # type: ignore[assignment]

    def __init__(self, module: Module, key: Key, name: str) -> None:
        self.name, self._module = name, module
        self._display_name = f"{module.display_name}.{name}"
        self._home = module.name, key  # as plain values, which Dynamo can read

    @property
    def _dispatcher(self) -> Dispatcher:
        return dispatcher_of(self._module, self._home[1])

    def _function(self) -> Function:
        if not self._dispatcher.functions():
            raise TypeError(
                f"{self._display_name} needs {self._HOW_TO_LAUNCH}, or give it a"
                " contract"
            )
        return function_of(self._module, self._home[1])

    def _member(self, overload: Overload) -> Any:
        """Return the object that users hold for one of its overloads."""
        return self

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """Check a call, and tell what it would run and return. Nothing runs.

        Args:
            *args: The arguments of the call. Arrays may be of any library, NumPy's too.
            **kwargs: Its keyword arguments.

        Example:
            ```python
            ops.scale.explain(x, weight).grid
            ```
        """
        return explain(self._function(), args, kwargs, self._member)

    @property
    def __signature__(self) -> Signature:
        if contracts := self._contracts():
            return _function_signature(contracts)
        return launch_signature(self._dispatcher.overloads)

    def _contracts(self) -> list[Contract]:
        return [o.contract for o in self._dispatcher.functions() if o.contract]

    def _launch_lines(self, has_contract: bool) -> list[str]:
        """Return what `help` shows of its plain launches."""
        raise NotImplementedError

    def _help(self) -> str:
        calls = dict.fromkeys(self.name + show_function(c) for c in self._contracts())
        doc = self._module.docs.get(self._dispatcher.overloads[0].family, "")
        return "\n".join([*calls, *self._launch_lines(bool(calls)), "", doc]).strip()

    def __reduce__(self) -> tuple[Any, ...]:
        _, key = self._home
        if compiled := self._module.compiled:
            return tuple(compiled.pickled(key, self.name))
        return restore, (self._module.name, key, self.name)


class _OwnDoc:
    """The `__doc__` of a class, which each of its instances replaces with its own."""

    def __init__(self, of_class: str | None) -> None:
        self._of_class = of_class

    def __get__(self, kernel: KernelBase[Any] | None, _: object = None) -> str | None:
        return self._of_class if kernel is None else kernel._help()  # noqa: SLF001


@frozen("stdlib.restore")
def restore(module_name: str, key: Key, name: str) -> Any:
    """Unpickle a kernel, importing its module if need be."""
    if module_name not in registry:
        try:
            import_module(module_name)
        except ModuleNotFoundError as error:
            raise KeyError(
                f"{module_name} can be neither found in the stdlib nor imported; "
                "install or register it in this process too"
            ) from error
    return registry[module_name].imported().kernel(key, name)


def launch_signature(overloads: Sequence[Overload]) -> Signature:
    """Return what `inspect.signature` shows of a launch."""
    lists = [each.signature.params for each in overloads]
    if len({tuple(param.name for param in params) for params in lists}) > 1:
        return Signature([Parameter("args", Parameter.VAR_POSITIONAL)])
    return Signature(
        [
            Parameter(
                same[0].name,
                Parameter.POSITIONAL_OR_KEYWORD,
                annotation=" | ".join(dict.fromkeys(param.ctype for param in same)),
            )
            for same in zip(*lists, strict=True)
        ]
    )


def _function_signature(contracts: Sequence[Contract]) -> Signature:
    lists = list(map(parameters_of, contracts))
    if len({tuple(map(str, each)) for each in lists}) > 1:
        rest = Parameter("kwargs", Parameter.VAR_KEYWORD)
        return Signature([Parameter("args", Parameter.VAR_POSITIONAL), rest])
    kinds = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    return Signature(
        [
            Parameter(
                each.name,
                kinds[each.is_keyword_only],
                default=[*each.default, Parameter.empty][0],
            )
            for each in lists[0]
        ]
    )
