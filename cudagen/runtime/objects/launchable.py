"""What kernels and families share: the ways to give a launch its shape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any, Generic, SupportsIndex, TypeVar, cast

from ..arrays.readers import is_dynamo_tracing
from ..cuda import configuring
from ..launching.build import Key
from ..launching.dispatcher import Dispatcher
from ..launching.module import Module, lock
from .launch import Launcher

# A whole function type, where a ParamSpec would keep only the first overload.
Call = TypeVar("Call", bound=Callable[..., None])
Extent = SupportsIndex | Sequence[SupportsIndex]


class Launchable(Generic[Call]):
    __iter__ = None  # Or Python would iterate by calling __getitem__.

    def __init__(self, module: Module, key: Key, name: str) -> None:
        self.name, self._module, self._title = name, module, f"{module.title}.{name}"
        self._plans: list[Any] = []  # These two are for C too.
        self._forall_threads = 0
        self._home = module.name, key  # as Dynamo can read it

    @cached_property
    def _launcher(self) -> Launcher:
        """Most kernels of a module are never launched."""
        dispatcher = Dispatcher(self._title, self._home[1], self._module.build)
        made = Launcher(self, dispatcher, self._plans)
        first: Launcher = vars(self).setdefault("_launcher", made)  # among threads
        if first is made:
            self._names = made.plans.names
            self._module.after_install.append(self._forget)
        return first

    # The runtime's way in. A dunder, so that users see only their own names.
    __cudagen_launcher__ = property(attrgetter("_launcher"))

    @property
    def _dispatcher(self) -> Dispatcher:
        return self._launcher.dispatcher

    def _forget(self) -> None:
        self._launcher.forget()
        self._forall_threads = 0
        self._calls: list[Any] = []
        vars(self).pop("_call", None)

    def __getitem__(
        self, shape: tuple[Extent, Extent] | tuple[Extent, Extent, SupportsIndex]
    ) -> Call:
        """`k[grid, block]` or `k[grid, block, shared]`, as between <<< and >>>."""
        return cast(Call, self._from_subscript(shape))

    def _from_subscript(self, shape: Any) -> Any:
        return self._launcher.in_python(configuring.from_subscript(self._title, shape))

    def configure(
        self,
        grid: Extent,
        block: Extent,
        shared: SupportsIndex | None = None,
        stream: object = None,
        device: object = None,
        cluster: Extent | None = None,
        cooperative: bool | None = None,
        *,
        dependent: bool = False,
        carveout: SupportsIndex | None = None,
        priority: SupportsIndex | None = None,
    ) -> Call:
        """The full form of a launch. The result can be kept, and shared by threads."""
        options = shared, stream, device, cluster, cooperative
        hints = dependent, carveout, priority
        config = configuring.from_options(self._title, grid, block, *options, *hints)
        return cast(Call, self._launcher.fastest(config, stream))

    def forall(self, n: Extent, **options: Any) -> Call:
        """Enough threads for `n` items or `(width, height)`. Options as `configure`."""
        threads = self._forall_threads
        if threads and type(n) is int and n > 0 and not options:
            return self[(n + threads - 1) // threads, threads]
        return cast(Call, self._cover(n, **options))

    def _cover(self, n: Any, **options: Any) -> Any:
        needs = [each.info.needs for each in self._dispatcher.prototypes()]
        config = configuring.from_items(self._title, n, needs, options)
        shapes = {(each.block, each.cluster, each.grid_of_clusters) for each in needs}
        if config.items and len(shapes) == 1:
            config = config.covering(needs[0])
            threads, *rest = needs[0].block or configuring.forall_block(needs, 1)
            if rest == [1, 1] and not needs[0].cluster:
                self._forall_threads = threads
        return self._launcher.fastest(config, options.get("stream"))

    def max_active_blocks(
        self, block: Extent, shared: SupportsIndex = 0, device: object = None
    ) -> int:
        """The largest grid that a cooperative launch can have."""
        config = configuring.from_options(self._title, 1, block, shared, device=device)
        dispatcher = self._dispatcher
        ordinal = dispatcher.build().back_end.place((), config)
        present = dispatcher.prototypes_on(ordinal, dispatcher.prototypes())
        taken = [each for each in present if each.is_general] or present  # by a launch
        return min(each.load(ordinal).max_active_blocks(config) for each in taken)

    def pack(self, /, *args: object, **kwargs: object) -> bytes:
        """The checked arguments, laid out as the kernel declares them."""
        return self._dispatcher.pack(args, kwargs)

    def _as_function(self) -> Any:
        with lock:
            if not self._dispatcher.functions():
                raise TypeError(
                    f"{self._title} needs a grid and a block: call it as "
                    "k[grid, block](...) or k.forall(n)(...), or give it a contract"
                )
            from ..calls.function import function_of

            return function_of(self._module, self._dispatcher.key)

    def _call(self, /, *args: object, **kwargs: object) -> Any:
        """The first. Later calls try the plans in `_calls`, and then their router."""
        with lock:
            function = self._as_function()
            from ..frameworks.routing import router_of

            router = router_of(function)
            self._calls, vars(self)["_call"] = function.call.plans, router.route
        return router(*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            from ..frameworks.torch.dynamo import trace

            return trace(*self._home, self._module.revision, args, kwargs)
        return self._call(*args, **kwargs)
