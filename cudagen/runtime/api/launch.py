"""`Launch`, a kernel together with its grid, block and options."""

from inspect import Signature
from typing import Any

from ..config import Config
from ..frozen import frozen
from .base import launch_signature

_UNPREPARED = (None,) * 6


class Launch:
    """A kernel with its grid, block and options, ready to be given its arguments.

    `k[grid, block]`, `k.forall(n)` and `k.configure(...)` each return one. It can be
    kept, called from any thread, and pickled unless it has a stream.

    Example:
        ```python
        launch = ops.scale[4, 256]
        for by in 2.0, 3.0:
            launch(1000, by, x, y)
        ```
    """

    __slots__ = ("_config", "_kernel", "_prepared", "_stream")

    def __init__(self, kernel: Any, config: Config, stream: object) -> None:
        self._kernel, self._config = kernel, config
        self._stream = stream  # kept alive, so that its handle stays valid
        self._prepared = _UNPREPARED  # A Python plan caches the checked config here.

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        """Check the arguments and launch the kernel, without waiting for it.

        Args:
            *args: The kernel's arguments.
            **kwargs: The kernel's arguments, by name.

        Raises:
            TypeError: An argument has the wrong type or dtype.
            ValueError: An array has the wrong layout, size or device, or the launch's
                shape exceeds a limit.
            OverflowError: A number does not fit its parameter.
            CudaError: The driver failed.
        """
        if kwargs and (ordered := self._kernel._by_position(args, kwargs)):
            return self(*ordered)  # Plans take arguments only by position.
        self._kernel._slow_launch(self._config, args, kwargs)

    @property
    def __signature__(self) -> Signature:
        return launch_signature(self._kernel._dispatcher.overloads)

    def __repr__(self) -> str:
        items = self._config.items
        shape = f"for {items[:2]} items" if items else self._config[:2]
        return f"<launch of {self._kernel._display_name} {shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._config.stream is not None:
            raise TypeError(
                f"{self._kernel._display_name}: a stream cannot go to another "
                "process; pickle a launch that has none"
            )
        return restore, (self._kernel, self._config)


@frozen("launch._restore")
def restore(kernel: Any, config: Config) -> Any:
    """Unpickle a launch."""
    return kernel._configured(config)
