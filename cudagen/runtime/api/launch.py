"""A kernel together with its grid and block."""

from typing import Any

from ..config import Config
from ..frozen import frozen
from .base import launch_signature


class Launch:
    """A kernel with its grid and block. It can be kept, and called from any thread."""

    __slots__ = ("_config", "_kernel", "_prepared", "_stream")

    def __init__(self, kernel: Any, config: Config, stream: object) -> None:
        self._kernel, self._config = kernel, config
        self._stream = stream  # Its handle is valid only while it lives.
        self._prepared = None, None, None  # A Python plan keeps its packed shape here.

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if kwargs and (ordered := self._kernel._by_position(args, kwargs)):
            return self(*ordered)  # Plans take arguments only by position.
        self._kernel._slow_launch(self._config, args, kwargs)

    @property
    def __signature__(self) -> Any:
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
