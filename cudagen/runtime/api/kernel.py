"""`Kernel` and `Family`, the objects that stand for CUDA kernels in a module."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, SupportsIndex, cast

from .. import config as configs
from .. import native
from ..arrays.readers import is_dynamo_tracing, is_dynamo_watching
from ..backends.protocol import Timer
from ..config import Config
from ..dispatch import plans
from ..errors import suggest
from ..modules.build import Key, Overload
from ..modules.module import Module, lock
from ..types.signature import Args, Kwargs, Param
from .base import Call, Extent, KernelBase
from .launch import Launch


class Routed(KernelBase[Call]):
    """A CUDA kernel, family or composite, whose calls may go through torch or JAX.

    The C extension, if there is one, takes over `k(...)`. It replays the plans in
    `_calls`, and leaves the rest to `_call`.
    """

    _is_reset_by_reloads = False

    def __init__(self, module: Module, key: Key, name: str) -> None:
        super().__init__(module, key, name)
        self._calls: list[object] = []

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the kernel as the function that its contract describes.

        The contract gives the sizes, allocates the outputs and shapes the launch. The
        call also works under torch.compile, autograd and JAX's transforms.

        Args:
            *args: The contract's inputs.
            **kwargs: Inputs by name, any outputs that you provide yourself, and `dtype`
                where the inputs leave an output's dtype open.

        Returns:
            None, the only output, or a tuple of the outputs.

        Raises:
            TypeError: The kernel has no contract, or an argument has the wrong type.
            ValueError: The arguments break the contract.

        Example:
            ```python
            out = rows.reverse(x)
            ```
        """
        if is_dynamo_tracing():
            from ..frameworks.torch.dynamo import trace

            return trace(*self._home, self._module.revision, args, kwargs)
        return native.call_in_python(self, args, kwargs)

    def _call(self, /, *args: object, **kwargs: object) -> Any:
        """Make the first call, and have later ones go straight to plans or `route`."""
        from ..frameworks.routing import route  # A plain launch needs no framework.

        with lock:
            function = self._function()
            if not self._is_reset_by_reloads:
                self._is_reset_by_reloads = True
                self._module.after_install.append(self._forget_calls)
            self._calls = function.plans.made
            vars(self)["_call"] = partial(route, function)
        return route(function, *args, **kwargs)

    def _as_called(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        torch = sys.modules.get("torch")
        if not (torch and torch._C._is_any_autocast_enabled()):  # noqa: SLF001
            return args, kwargs
        from ..frameworks.torch.autocast import as_if_cast

        return as_if_cast(self._function(), args, kwargs)

    def _forget_calls(self) -> None:
        self._calls = []
        vars(self).pop("_call", None)

    def _member(self, overload: Overload) -> Any:
        return member_of(self._module, overload)


class Launchable(Routed[Call]):
    """A kernel or family, which can be launched as well as called.

    The C extension, if there is one, takes over `k[...]` and `k.forall(n)`. It replays
    the plans in `_plans`, and leaves the rest to `_from_subscript` and `_cover`.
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
        """Choose the launch's shape, as between `<<<` and `>>>` in C++.

        Args:
            shape: `grid, block` or `grid, block, shared`. The grid and block are each
                an int or a tuple of up to three. `shared` is the bytes of dynamic
                shared memory.

        Returns:
            A `Launch`, which takes the kernel's arguments.

        Example:
            ```python
            ops.scale[(n + 255) // 256, 256](n, 2.0, x, y)
            ```
        """
        return cast(Call, self._from_subscript(shape))

    def _from_subscript(self, shape: object) -> Any:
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
        """Choose the launch's shape, stream, device and attributes.

        Args:
            grid: The blocks, as an int or a tuple of up to three.
            block: The threads of each block, in the same form.
            shared: The bytes of dynamic shared memory. A kernel that uses
                `extern __shared__` needs it.
            stream: A stream of torch, CuPy or cuda.core, or its handle. No
                synchronisation is added to it. The default is the arrays' stream.
            device: A GPU, as its number or as a library's device object. The default is
                the GPU that holds the arrays, or else the current one.
            cluster: The blocks of each cluster, from compute capability 9.0.
            cooperative: Whether all blocks must run at once. The default is true for a
                kernel that synchronises its grid.
            dependent: Whether the kernel may start before the one ahead of it ends. It
                must then call `cudaGridDependencySynchronize()`.
            carveout: The percentage of the L1 cache to use as shared memory.
            priority: A priority, as a stream has. Lower runs sooner.

        Returns:
            A `Launch`, which takes the kernel's arguments.

        Example:
            ```python
            launch = ops.scale.configure(4, 256, stream=torch.cuda.Stream())
            launch(1000, 2.0, x, y)
            ```
        """
        options = shared, stream, device, cluster, cooperative
        hints = dependent, carveout, priority
        given = self._display_name, grid, block, *options, *hints
        if is_dynamo_watching():
            config = _between_graphs(lambda: configs.from_options(*given))
        else:
            config = configs.from_options(*given)
        return cast(Call, self._configured(config, stream))

    def forall(self, n: Extent, **options: Any) -> Call:
        """Choose a grid and block that give each of `n` items a thread.

        Blocks have 256 threads, or 16 by 16 in two dimensions, unless the kernel's
        `__launch_bounds__` or `__block_size__` says otherwise. The last block may have
        spare threads, so the kernel must still check its index.

        Args:
            n: The number of items, or `(width, height)`. Zero items launch nothing.
            **options: Any option of `configure` but the grid and the block.

        Returns:
            A `Launch`, which takes the kernel's arguments.

        Example:
            ```python
            ops.scale.forall(n)(n, 2.0, x, y)
            ```
        """
        threads = self._forall_threads
        if threads and type(n) is int and n > 0 and not options:
            return self[(n + threads - 1) // threads, threads]
        return cast(Call, self._cover(n, **options))

    def _cover(self, n: Any, **options: Any) -> Any:
        """Run `forall` in Python, and store its block so that later calls are quick."""
        if is_dynamo_watching():
            return _between_graphs(lambda: self._cover(n, **options))
        # Reading this registers `_forget`, so that a reload resets `_forall_threads`.
        self._launch_plans  # noqa: B018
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
        """Return the largest grid that a cooperative launch can have.

        Args:
            block: The threads of each block, as an int or a tuple of up to three.
            shared: The bytes of dynamic shared memory in each block.
            device: The GPU to ask about. The default is the current one.

        Returns:
            How many such blocks the GPU runs at once. For a family, this is the least
            among its members.

        Example:
            ```python
            blocks = ops.solve.max_active_blocks(256)
            ops.solve[blocks, 256](n, x)
            ```
        """
        config = configs.from_options(
            self._display_name, 1, block, shared, device=device
        )
        dispatcher = self._dispatcher
        placed = dispatcher.build.backend.place((), config)
        present = dispatcher.overloads_on(placed)
        launchable = [each for each in present if each.is_general] or present
        return min(o.load(placed).limit("MAX_BLOCKS", config, ()) for o in launchable)

    def pack(self, /, *args: object, **kwargs: object) -> bytes:
        """Check a launch's arguments, and return their bytes without launching.

        It needs no driver, and suits code that launches or builds a graph by itself.

        Args:
            *args: The kernel's arguments.
            **kwargs: The kernel's arguments, by name.

        Returns:
            The arguments, laid out as the kernel declares its parameters.

        Example:
            ```python
            data = ops.scale.pack(1000, 2.0, x, y)
            ```
        """
        return self._dispatcher.pack(args, kwargs)

    @cached_property
    def _launch_plans(self) -> plans.LaunchPlans:
        """Records of accepted launches, by which similar ones skip the slow path.

        They are made at first use, as most kernels never launch. From then on, a reload
        of the module clears them through `_forget`.
        """
        with lock:
            if "_launch_plans" not in vars(self):
                made = plans.LaunchPlans(Launch, self._plans)
                vars(self)["_launch_plans"], self._names = made, made.names
                self._module.after_install.append(self._forget)
        return cast(plans.LaunchPlans, vars(self)["_launch_plans"])

    def _forget(self) -> None:
        self._launch_plans.forget()
        self._forall_threads = 0

    def _python_launch(self, config: Config, stream: object = None) -> Any:
        if native.extension:  # The plans are then in C, so a plain `Launch` will do.
            return Launch(self, config, stream)
        return self._launch_plans.launch_class(self, config, stream)

    def _configured(self, config: Config, stream: object = None) -> Any:
        """Return a launch in C if the extension takes this config, else in Python."""
        launch = self._python_launch(config, stream)
        if not native.extension:
            return launch
        return native.extension.configure(self, launch, config)

    def _by_position(self, args: Args, kwargs: Kwargs) -> Args | None:
        """Make keyword arguments positional, or return None if they do not fit."""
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
        """Launch with every check, and make a plan for the next launch like it.

        A `timer` times this launch, in the place of any active profile.
        """
        if is_dynamo_watching():
            _between_graphs(lambda: self._slow_launch(config, args, kwargs, timer))
            return
        timer = timer or plans.profiler
        checked, submission = self._dispatcher.launch(config, args, kwargs, timer)
        if submission and not timer:
            self._launch_plans.learn(checked, submission, config, self._module)

    def _launch_lines(self, has_contract: bool) -> list[str]:
        lines = [f"{each.name}{each.signature}" for each in self._dispatcher.overloads]
        return ["", "As k[grid, block](...):", *lines] if has_contract else lines


@native.call_natively
class Kernel(native.NativeBase, Launchable[Call]):
    """A `__global__` function, or one instance of a template.

    Launch it as `k[grid, block](...)`, with `forall` or with `configure`. If it has a
    contract, you can also call it as a function. Every argument is checked against its
    C++ type before anything runs. A kernel pickles by name, and runs the new code after
    its module is reloaded.

    Attributes:
        name: The qualified C++ name, with any template arguments.

    Example:
        ```python
        from generated import ops

        ops.scale[4, 256](1000, 2.0, x, y)
        ops.scale.forall(1000)(n=1000, by=2.0, x=x, y=y)
        ```
    """

    __call__ = Routed.__call__

    @property
    def symbol(self) -> str:
        """The kernel's name in the PTX of the lowest target, which may be mangled."""
        return self._dispatcher.overloads[0].info.symbol

    @property
    def params(self) -> tuple[Param, ...]:
        """The `name` and `ctype` of each parameter, for the lowest target."""
        return self._dispatcher.overloads[0].signature.params

    def handle(self, device: object = None) -> int:
        """Return the kernel's `CUfunction`, for your own calls of the driver.

        Args:
            device: The GPU to load it on. The default is the current one.

        Returns:
            The handle, in that GPU's primary context. Keep the kernel while you use it.

        Example:
            ```python
            function = cuda.bindings.driver.CUfunction(ops.scale.handle())
            ```
        """
        dispatcher = self._dispatcher
        config = configs.from_options(self._display_name, 1, 1, device=device)
        placed = dispatcher.build.backend.place((), config)
        return int(cast(Any, dispatcher.overloads_on(placed)[0].load(placed)).handle)

    def __repr__(self) -> str:
        return f"<kernel {self._display_name}{self._dispatcher.overloads[0].signature}>"


@native.call_natively
class Family(native.NativeBase, Launchable[Call]):
    """The overloads and template instances that share one name.

    Launch or call it as you would a `Kernel`, and the arguments pick the member. An
    exact dtype or kind of number wins over one that is merely accepted. If no member
    fits, the error lists the candidates.

    Attributes:
        name: The qualified C++ name, without template arguments.

    Example:
        ```python
        shapes.fill[1, 4](y, 7)  # fill<float>, by the dtype of y
        shapes.fill.of("float")[1, 4](y, 7)
        ```
    """

    __call__ = Routed.__call__

    @property
    def members(self) -> tuple[Kernel[Call], ...]:
        """Every overload and instance, each as a `Kernel`."""
        overloads = self._dispatcher.overloads
        return tuple({member_of(self._module, each): None for each in overloads})

    def of(self, *arguments: str | int) -> Kernel[Call]:
        """Pick the instance that has these template arguments.

        Args:
            *arguments: Every template argument. A type is a string, spelled as in C++.

        Returns:
            That instance. In a module from `cudagen.compile`, one that is missing is
            compiled now.

        Raises:
            KeyError: There is no such instance, or it is overloaded.

        Example:
            ```python
            assert shapes.fill.of("size_t") is shapes.fill.of("unsigned long")
            ```
        """
        name = instance_name(self.name, arguments)
        overloads = self._dispatcher.overloads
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


def member_of(module: Module, overload: Overload) -> Kernel[Any]:
    """Return the `Kernel` for one overload.

    It is keyed by its name if that is unique. A name survives a reload that changes the
    signature, and a mangled symbol does not.
    """
    name, symbol = overload.name, overload.info.symbol
    namesakes = module.build().find(("name", name))
    targets = [target for each in namesakes for target in each.info.usage]
    overloaded = len(targets) > len(set(targets))
    key = ("symbol", symbol) if overloaded else ("name", name)
    return cast(Kernel[Any], module.kernel(key, name))


def instance_name(family: str, arguments: tuple[str | int, ...]) -> str:
    """Spell a template instance, as in `fill<float, 4>`."""
    words = (str(a).lower() if isinstance(a, bool) else str(a) for a in arguments)
    return f"{family}<{', '.join(words)}>"


def instances_named(module: Module, name: str) -> list[Kernel[Any]]:
    """Return the instances that have this name, however its types are spelled."""
    from ..schema.instance_names import canonical  # Its patterns are slow to compile.

    build = module.build()
    spell = partial(canonical, int64=build.description.int64)
    wanted, key = spell(name), ("family", name.partition("<")[0])
    found = {
        member_of(module, each): None
        for each in build.find(key)
        if wanted in map(spell, [each.name, *each.info.aliases])
    }
    return list(found)


def _between_graphs(action: Callable[[], Any]) -> Any:
    """Break the graph, and do part of a launch where Dynamo does not trace it.

    This includes making its `Config`, whose `_replace` crashes torch 2.11's Dynamo.
    """
    from ..frameworks.torch.dynamo import launch_between_graphs

    return launch_between_graphs(action)
