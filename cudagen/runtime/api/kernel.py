"""The objects that stand for CUDA kernels in a module."""

from __future__ import annotations

import sys
from functools import cached_property, partial
from typing import Any, SupportsIndex, cast

from .. import config as configs
from .. import native
from ..arrays.readers import is_dynamo_tracing
from ..backends.protocol import Timer
from ..config import Config
from ..dispatch import plans
from ..errors import suggest
from ..frameworks.routing import route
from ..modules.build import Key, Overload
from ..modules.module import Module, lock
from ..schema.instance_names import canonical
from ..types.signature import Args, Kwargs, Param
from .base import Call, Extent, KernelBase
from .launch import Launch


class Launchable(KernelBase[Call]):
    """What kernels and families share: launching them, and calling them.

    The C extension, if there is one, takes over `k[...]`, `k.forall(n)` and `k(...)`.
    It replays the plans in `_plans` and `_calls`, and leaves the rest to
    `_from_subscript`, `_cover` and `_call`.
    """

    _HOW_TO_LAUNCH = (
        "a grid and a block: call it as k[grid, block](...) or k.forall(n)(...)"
    )

    def __init__(self, module: Module, key: Key, name: str) -> None:
        super().__init__(module, key, name)
        self._plans: list[Any] = []
        self._forall_threads = 0  # the block of `forall(n)`, once that is known

    def __getitem__(
        self, shape: tuple[Extent, Extent] | tuple[Extent, Extent, SupportsIndex]
    ) -> Call:
        """`k[grid, block]` or `k[grid, block, shared]`, as between <<< and >>>."""
        return cast(Call, self._from_subscript(shape))

    def _from_subscript(self, shape: Any) -> Any:
        return self._python_launch(configs.from_subscript(self._display_name, shape))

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
        config = configs.from_options(self._display_name, grid, block, *options, *hints)
        return cast(Call, self._configured(config, stream))

    def forall(self, n: Extent, **options: Any) -> Call:
        """Enough threads for `n` items or `(width, height)`. Options as `configure`."""
        threads = self._forall_threads
        if threads and type(n) is int and n > 0 and not options:
            return self[(n + threads - 1) // threads, threads]
        return cast(Call, self._cover(n, **options))

    def _cover(self, n: Any, **options: Any) -> Any:
        self._launch_plans  # noqa: B018 (so that a reload resets `_forall_threads`)
        needs = [each.info.needs for each in self._dispatcher.overloads]
        config = configs.from_items(self._display_name, n, needs, options)
        shapes = {(each.block, each.cluster, each.grid_of_clusters) for each in needs}
        if config.items and len(shapes) == 1:
            config = config.covering(needs[0])
            threads, *rest = needs[0].block or configs.forall_block(needs, 1)
            if rest == [1, 1] and not needs[0].cluster:
                self._forall_threads = threads
        return self._configured(config, options.get("stream"))

    def max_active_blocks(
        self, block: Extent, shared: SupportsIndex = 0, device: object = None
    ) -> int:
        """The largest grid that a cooperative launch can have."""
        config = configs.from_options(
            self._display_name, 1, block, shared, device=device
        )
        dispatcher = self._dispatcher
        placed = dispatcher.build.backend.place((), config)
        present = dispatcher.overloads_on(placed)
        launchable = [each for each in present if each.is_general] or present
        return min(o.load(placed).limit("MAX_BLOCKS", config, ()) for o in launchable)

    def pack(self, /, *args: object, **kwargs: object) -> bytes:
        """The checked arguments, laid out as the kernel declares them."""
        return self._dispatcher.pack(args, kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_tracing():
            from ..frameworks.torch.dynamo import trace

            return trace(*self._home, self._module.revision, args, kwargs)
        return self._call(*args, **kwargs)

    def _call(self, /, *args: object, **kwargs: object) -> Any:
        """Make the first call, and have later ones go straight to plans or `route`."""
        with lock:
            function = self._function()
            self._launch_plans  # noqa: B018 (so that a reload undoes the next line)
            self._calls, vars(self)["_call"] = function.plans.made, partial(
                route, function
            )
        return route(function, *args, **kwargs)

    @cached_property
    def _launch_plans(self) -> plans.LaunchPlans:
        """Made at first use, since most kernels of a module are never launched."""
        with lock:
            if "_launch_plans" not in vars(self):
                made = vars(self)["_launch_plans"] = plans.LaunchPlans(
                    Launch, self._plans
                )
                self._names = made.names
                self._module.after_install.append(self._forget)
        return cast(plans.LaunchPlans, vars(self)["_launch_plans"])

    def _forget(self) -> None:
        self._launch_plans.forget()
        self._forall_threads, self._calls = 0, []
        vars(self).pop("_call", None)

    def _python_launch(self, config: Config, stream: object = None) -> Any:
        if native.extension or not config.is_plain:  # No plan in Python is for it.
            return Launch(self, config, stream)
        return self._launch_plans.launch_class(self, config, stream)

    def _configured(self, config: Config, stream: object = None) -> Any:
        """Return a launch in C if the extension can hold this config, else in Python."""
        launch = self._python_launch(config, stream)
        if not native.extension:
            return launch
        return native.extension.configure(self, launch, *config[:-1]) or launch

    def _by_position(self, args: Args, kwargs: Kwargs) -> Args | None:
        """Put keyword arguments in order, or return None if only the slow path can."""
        if not (names := self._launch_plans.names):
            with lock:
                names[:] = map(sys.intern, self._dispatcher.parameter_names() or ())
        rest = names[len(args) :]
        if kwargs.keys() != set(rest):
            return None
        return *args, *map(kwargs.__getitem__, rest)

    def _slow_launch(
        self, config: Config, args: Args, kwargs: Kwargs, timer: Timer | None = None
    ) -> None:
        """`timer` times this launch, in the place of any profile."""
        timer = timer or plans.profiler
        checked, submission = self._dispatcher.launch(config, args, kwargs, timer)
        if submission and not timer:
            self._launch_plans.learn(checked, submission, config, self._module)

    def _member(self, overload: Overload) -> Any:
        return member_of(self._module, overload)

    def _launch_lines(self, has_contract: bool) -> list[str]:
        lines = [f"{each.name}{each.signature}" for each in self._dispatcher.overloads]
        return ["", "As k[grid, block](...):", *lines] if has_contract else lines


@native.call_natively
class Kernel(native.NativeBase, Launchable[Call]):
    """One kernel. Where targets differ, `symbol` and `params` are those of the lowest."""

    __call__ = Launchable.__call__

    @property
    def symbol(self) -> str:
        """Its name in the PTX."""
        return self._dispatcher.overloads[0].info.symbol

    @property
    def params(self) -> tuple[Param, ...]:
        """The `name` and `ctype` of each parameter."""
        return self._dispatcher.overloads[0].signature.params

    def handle(self, device: object = None) -> int:
        """Its `CUfunction` in a device's primary context, for the driver's calls."""
        dispatcher = self._dispatcher
        config = configs.from_options(self._display_name, 1, 1, device=device)
        placed = dispatcher.build.backend.place((), config)
        return int(cast(Any, dispatcher.overloads_on(placed)[0].load(placed)).handle)

    def __repr__(self) -> str:
        return f"<kernel {self._display_name}{self._dispatcher.overloads[0].signature}>"


@native.call_natively
class Family(native.NativeBase, Launchable[Call]):
    """Overloads and template instances under one name. A call picks its member."""

    __call__ = Launchable.__call__

    @property
    def members(self) -> tuple[Kernel[Call], ...]:
        overloads = self._dispatcher.overloads
        return tuple({member_of(self._module, each): None for each in overloads})

    def of(self, *arguments: str | int) -> Kernel[Call]:
        """The instance with these template arguments, as in `fill.of("float", 4)`."""
        name, overloads = (
            instance_name(self.name, arguments),
            self._dispatcher.overloads,
        )
        found = instances_named(self._module, name)
        if len(found) == 1:
            return found[0]
        if found:
            raise KeyError(
                f"{name} is overloaded; pick from {self._display_name}.members"
            )
        if compiled := self._module.compiled:
            return cast(Kernel[Call], compiled.instance(self.name, arguments))
        raise KeyError(
            f"{self._display_name} has no instance {name}"
            f"{suggest(name, (each.name for each in overloads)) or '.'} "
            "In a package of your own, the `instantiate` setting adds instances."
        )

    def __repr__(self) -> str:
        return f"<family {self._display_name} of {len(self.members)}>"


def make_kernel(module: Module, key: Key, name: str) -> Launchable[Any]:
    """Make the object for a kernel or family. `Module.kernel` keeps it."""
    return (Family if key[0] == "family" else Kernel)(module, key, name)


def member_of(module: Module, overload: Overload) -> Kernel[Any]:
    # A name survives a change of signature in a reload; a symbol may not.
    name, symbol = overload.name, overload.info.symbol
    targets = [
        t for each in module.build().find(("name", name)) for t in each.info.usage
    ]
    overloaded = len(targets) > len(set(targets))
    key = ("symbol", symbol) if overloaded else ("name", name)
    return cast(Kernel[Any], module.kernel(key, name))


def instance_name(family: str, arguments: tuple[str | int, ...]) -> str:
    words = (str(a).lower() if isinstance(a, bool) else str(a) for a in arguments)
    return f"{family}<{', '.join(words)}>"


def instances_named(module: Module, name: str) -> list[Kernel[Any]]:
    build = module.build()
    spell = partial(canonical, int64=build.description.int64)
    wanted, key = spell(name), ("family", name.partition("<")[0])
    found = {
        member_of(module, each): None
        for each in build.find(key)
        if wanted in map(spell, [each.name, *each.info.aliases])
    }
    return list(found)
