"""Configured launches, which take the full path unless a plan accepts the call."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from ..common.frozen import frozen
from ..cuda.fast import native, plans
from ..cuda.loaded_kernel import CudaKernel
from ..launching.build import Args, Checked, Kwargs
from ..launching.config import Config
from ..launching.dispatcher import Dispatcher
from ..launching.module import lock

if TYPE_CHECKING:
    from ..cuda.fast.learning import Learner
    from ..launching.back_end import Timer


class Launcher:
    """Makes and runs the launches of one kernel or family, and learns their plans."""

    def __init__(self, kernel: Any, dispatcher: Dispatcher, made: list[Any]) -> None:
        self.kernel, self.dispatcher = kernel, dispatcher
        self.plans = plans.Plans(Launch, made)
        self._learner: Learner | None = None

    def in_python(self, config: Config, stream: object = None) -> Any:
        if native.extension or not config.is_plain:  # No plan in Python is for it.
            return Launch(self, config, stream)
        return self.plans.launch_class(self, config, stream)

    def fastest(self, config: Config, stream: object = None) -> Any:
        launch = self.in_python(config, stream)
        if not native.extension:
            return launch
        return native.extension.configure(self.kernel, launch, *config) or launch

    def by_position(self, args: Args, kwargs: Kwargs) -> Args | None:
        """None if only the full path can bind them."""
        if not (names := self.plans.names):
            with lock:
                names[:] = map(sys.intern, self.dispatcher.names() or ())
        rest = names[len(args) :]
        if kwargs.keys() != set(rest):
            return None
        return *args, *map(kwargs.__getitem__, rest)

    def run(
        self, config: Config, args: Args, kwargs: Kwargs, timer: Timer | None = None
    ) -> None:
        """`timer` times this launch, in the place of any profile."""
        timer = timer or plans.profiler
        checked, loaded = self.dispatcher.launch(config, args, kwargs, timer)
        if self.plans.launches_without > 0:
            self.plans.launches_without -= 1
            return
        # Only CUDA has plans, and they neither time a launch nor hold a lease.
        if timer or not (checked.repeatable and isinstance(loaded, CudaKernel)):
            return
        for array in checked.arrays:
            if array.lease is not None or not (array.library and array.library.facts):
                return
        self._learn(loaded, checked, config)

    def _learn(self, loaded: CudaKernel, checked: Checked, config: Config) -> None:
        config = config.covering(loaded.needs) if config.items else config
        if self._learner and not self._learner.is_new(loaded, checked.args, config):
            return
        from ..cuda.fast.learning import Learner

        with lock:  # A reload or a profile may have begun since the launch.
            is_current = checked.prototype.build is self.dispatcher.build()
            if is_current and not plans.profiler:
                self._learner = self._learner or Learner(self.plans, _program_for)
                is_family = len(self.dispatcher.prototypes()) > 1
                self._learner.learn(loaded, checked, config, is_family)

    def forget(self) -> None:
        (self._learner or self.plans).forget()
        self.dispatcher.choices.clear()


def _program_for(slots: Any, checked: Any) -> object:
    from ..calls.binding.launch_program import program_for

    return program_for(slots, checked)


class Launch:
    """A kernel with its grid and block. It can be kept, and called from any thread."""

    __slots__ = ("_config", "_launcher", "_prepared", "_stream")

    def __init__(self, launcher: Launcher, config: Config, stream: object) -> None:
        self._launcher, self._config = launcher, config
        self._stream = stream  # Its handle is valid only while it lives.
        self._prepared = None, None, None  # by a Python plan, which is a method of ours

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        if kwargs and (ordered := self._launcher.by_position(args, kwargs)):
            return self(*ordered)  # A plan may take it so.
        self._launcher.run(self._config, args, kwargs)

    @property
    def __signature__(self) -> Any:
        from .signatures import launch_signature

        return launch_signature(self._launcher.dispatcher.prototypes())

    def __repr__(self) -> str:
        items = self._config.items
        shape = f"for {items[:2]} items" if items else self._config[:2]
        return f"<launch of {self._launcher.dispatcher.title} {shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._config.stream is not None:
            raise TypeError(
                f"{self._launcher.dispatcher.title}: a stream cannot go to another "
                "process; pickle a launch that has none"
            )
        return restore, (self._launcher.kernel, self._config)


@frozen("launch._restore")
def restore(kernel: Any, config: Config) -> Any:
    return kernel.__cudagen_launcher__.fastest(config)
