"""A configured launch. Its full path binds, checks, places and submits."""

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import native, placement, plans
from .arrays.array import Borrowed
from .config import NOTHING, Config
from .function import Function
from .ordering import ordered

if TYPE_CHECKING:
    from inspect import Signature

    from .launchable import Launchable

Submit = Callable[[Function, Config, int, Sequence[Any]], None]

# The profiler swaps this, so that a plain launch has no branch for it.
submit: Submit = Function.submit


class Launch:
    """A kernel with its grid and block. It can be kept, and called from any thread."""

    __slots__ = ("_checked", "_config", "_handle", "_kernel", "_shape", "_stream")

    def __init__(
        self, kernel: "Launchable[Any]", config: Config, stream: object = None
    ) -> None:
        self._kernel, self._config = kernel, config
        self._stream = stream  # Its handle is valid only while it lives.
        self._checked: Function | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        kernel, config = self._kernel, self._config
        entry, args, values, arrays, repeatable = kernel._check(args, kwargs, config)
        if config.grid is NOTHING:
            return

        ordinal = placement.device_for(entry.signature, args, arrays, config)
        function = entry.functions.get(ordinal) or entry.load(ordinal)
        if function is not self._checked:
            self._check_against(function)
        if config.stream is None:
            stream, *others = placement.streams_of(arrays, ordinal)
        else:
            stream, others = config.stream, []

        device = function.device
        entered = device.enter()
        try:
            if others or Borrowed in map(type, arrays):
                with ordered(device.cuda, stream, others, arrays):
                    submit(function, config, stream, values)
            else:
                submit(function, config, stream, values)
        finally:
            if entered:
                device.leave()
        if repeatable:
            plans.learn(kernel, function, args)

    def _check_against(self, function: Function) -> None:
        config = self._config
        placement.refuse_other_device(function.label, config, function.device.ordinal)
        function.check(config)
        # As a plan wants them: the start of a CUlaunchConfig, and its stream.
        self._shape = struct.pack("7I", *config.grid, *config.block, config.shared or 0)
        self._handle = config.stream
        self._checked = function

    @property
    def __signature__(self) -> "Signature":
        return self._kernel.__signature__

    def __repr__(self) -> str:
        return f"<launch of {self._kernel._label} {self._config[:2]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._config.stream is not None:
            raise TypeError(
                f"{self._kernel._label}: a stream cannot go to another process; "
                "pickle a launch that has none"
            )
        return _restore, (self._kernel, self._config)


def _restore(kernel: "Launchable[Any]", config: Config) -> Any:
    if config.grid == NOTHING:
        config = config._replace(grid=NOTHING)
    return native.accelerate(kernel._launch(config))
