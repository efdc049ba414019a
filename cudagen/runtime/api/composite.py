"""`CompositeFunction`, the object that stands for a function of steps."""

from typing import TYPE_CHECKING, Any, NoReturn, cast

from .. import native
from ..dispatch.dispatcher import HAS_NO_LAUNCH
from .base import KernelBase
from .kernel import Routed

if TYPE_CHECKING:
    from ..dispatch.explanation import StepsExplanation


@native.call_natively
class CompositeFunction(native.NativeBase, Routed[Any]):
    """A function whose contract has `@run` lines, and no kernel of its own.

    Call it as you would any kernel that has a contract. It cannot be launched.

    Attributes:
        name: The name in its `@function` line, or its key in the setting `contracts`.

    Example:
        ```python
        totals = sums.row_sums(x)
        ```
    """

    __call__ = Routed.__call__

    def explain(self, /, *args: object, **kwargs: object) -> "StepsExplanation":  # type: ignore[override]
        """Check a call, and tell what each step would run. Nothing runs.

        Args:
            *args: The arguments of the call. Arrays may be of any library, and may be
                on the host, where they need no GPU.
            **kwargs: The keyword arguments of the call.

        Returns:
            The steps, sizes and outputs that the call would have.

        Example:
            ```python
            print(sums.row_sums.explain(np.zeros((5, 200), "float32")))
            ```
        """
        return cast("StepsExplanation", super().explain(*args, **kwargs))

    def _launch_lines(self, has_contract: bool) -> list[str]:
        return []

    def _refuse_launch(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(f"{self._display_name} {HAS_NO_LAUNCH}")

    if not TYPE_CHECKING:
        __getitem__ = forall = configure = pack = _refuse_launch

    def __repr__(self) -> str:
        return f"<function {self._display_name} of steps>"


class ShaderComposite(CompositeFunction):
    """A function whose steps are shaders. Its calls never go through torch or JAX."""

    _as_called = KernelBase._as_called  # noqa: SLF001

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function().slow_path(*args, **kwargs)
