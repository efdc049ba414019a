"""What CUDA kernels and shader entries share: lookup, help text and pickling."""

from collections.abc import Callable, Sequence
from importlib import import_module
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex, TypeVar, cast

from ..dispatch.dispatcher import Dispatcher, dispatcher_of
from ..frozen import frozen
from ..modules.build import Key, Overload
from ..modules.module import Module, registry
from ..schema.contracts import Contract, parameters_of, show_function
from ..types.signature import Args, Kwargs

# `dispatch.function` is imported at first use, since a plain launch does not need it.
if TYPE_CHECKING:
    from ..dispatch.explanation import Explanation
    from ..dispatch.function import Function

# The type of a kernel's stub. A ParamSpec would keep only the first of its overloads.
Call = TypeVar("Call", bound=Callable[..., None])
Extent = SupportsIndex | Sequence[SupportsIndex]  # a grid, block or cluster


class KernelBase(Generic[Call]):
    """A kernel. It finds its code by module and name, and so follows a reload."""

    __iter__ = None  # Otherwise Python would iterate by calling __getitem__.
    _HOW_TO_LAUNCH = ""  # advice for the error when a kernel with no contract is called

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `help(kernel)` shows that kernel's own signatures, built when it is asked for.
        cls.__doc__ = _OwnDoc(cls.__doc__)  # type: ignore[assignment]

    def __init__(self, module: Module, key: Key, name: str) -> None:
        self.name, self._module = name, module
        self._display_name = f"{module.display_name}.{name}"
        self._home = module.name, key  # plain values, so that Dynamo can read them

    @property
    def _dispatcher(self) -> Dispatcher:
        return dispatcher_of(self._module, self._home[1])

    def _function(self) -> "Function":
        """Return this kernel's `Function`, or raise TypeError if it has no contract."""
        from ..dispatch.lookup import function_of

        if not self._dispatcher.functions():
            raise TypeError(
                f"{self._display_name} needs {self._HOW_TO_LAUNCH}, or give it a"
                " contract"
            )
        return function_of(self._module, self._home[1])

    def _member(self, overload: Overload) -> Any:
        """Return the object that users hold for one of this kernel's overloads."""
        return self

    def _as_called(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Return a call's arguments as a framework would pass them on."""
        return args, kwargs

    def explain(self, /, *args: object, **kwargs: object) -> "Explanation":
        """Check a call, and tell what it would run and return. Nothing runs.

        Args:
            *args: The arguments of the call. Arrays may be of any library, and may be
                on the host, where they need no GPU.
            **kwargs: The keyword arguments of the call.

        Returns:
            The kernel, launch shape, sizes and outputs that the call would have.

        Raises:
            TypeError: The kernel has no contract, or an argument has the wrong type.
            ValueError: The arguments break the contract.

        Example:
            ```python
            print(rows.reverse.explain(np.zeros((5, 65), "float32")))
            ```
        """
        from ..dispatch.explanation import explain

        args, kwargs = self._as_called(args, kwargs)
        return cast(
            "Explanation", explain(self._function(), args, kwargs, self._member)
        )

    @property
    def __signature__(self) -> Signature:
        if contracts := self._contracts():
            return _function_signature(contracts)
        return launch_signature(self._dispatcher.overloads)

    def _contracts(self) -> list[Contract]:
        return [o.contract for o in self._dispatcher.functions() if o.contract]

    def _launch_lines(self, has_contract: bool) -> list[str]:
        """Return the lines of `help` that describe this kernel's plain launches."""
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
    """A descriptor that gives the class's docstring, or an instance's `_help`."""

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
    """Return what `inspect.signature` shows of a call."""
    lists = list(map(parameters_of, contracts))
    if len({tuple(map(str, each)) for each in lists}) > 1:
        rest = Parameter("kwargs", Parameter.VAR_KEYWORD)
        return Signature([Parameter("args", Parameter.VAR_POSITIONAL), rest])
    return Signature(
        [
            Parameter(
                each.name,
                (
                    Parameter.KEYWORD_ONLY
                    if each.is_keyword_only
                    else Parameter.POSITIONAL_OR_KEYWORD
                ),
                default=each.default[0] if each.default else Parameter.empty,
            )
            for each in lists[0]
        ]
    )
