"""What kernels and families share: the ways to give a launch its shape."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex, TypeVar, cast

from . import native, placement
from .code import Entry, Key
from .config import (
    NOTHING,
    Config,
    device_ordinal,
    dimensions,
    stream_handle,
    whole_number,
)
from .errors import CudaError
from .launch import Launch
from .overloads import Checked, check_against, choose

if TYPE_CHECKING:
    import inspect

    from .module import Module

# A whole function type, where a ParamSpec would keep only the first overload.
Call = TypeVar("Call", bound=Callable[..., None])
Extent = SupportsIndex | Sequence[SupportsIndex]

_FORALL_THREADS, _FORALL_TILE = 256, 16


class _Documentation:
    """Gives `help()` each kernel's own text, made only when it is asked for."""

    def __get__(self, kernel: "Launchable[Any] | None", owner: type) -> str:
        if kernel is None:
            return "Launch it as k[grid, block](...)."
        lines = [f"{entry.name}{entry.signature}" for entry in kernel._entries()]
        return "\n".join([*lines, "", kernel._doc]).strip()


class Launchable(Generic[Call]):
    __iter__ = None  # Or Python would iterate by calling __getitem__.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__doc__ = _Documentation()  # type: ignore[assignment]

    def __init__(self, module: "Module", key: Key, name: str) -> None:
        self.name = name
        self._module, self._key = module, key
        self._label = f"{module._label}.{name}"
        self._doc = ""
        self._plans: list[Any] = []
        self._forget()

    def _forget(self) -> None:
        """Drop all that was learned from earlier launches."""
        self._plans.clear()
        if "_planned_launch" in vars(self):
            self._planned_launch.__call__ = Launch.__call__
        self._planned: set[Hashable] = set()
        self._choices: dict[Hashable, Entry] = {}
        self._forall_threads = 0

    @cached_property
    def _planned_launch(self) -> Any:
        """This kernel's own class of launch. A plan in Python is its `__call__`."""
        return type("Launch", (Launch,), {"__slots__": (), "__doc__": Launch.__doc__})

    def _launch(self, config: Config, stream: object = None) -> Launch:
        kind: type[Launch] = self._planned_launch if config.is_plain else Launch
        return kind(self, config, stream)

    def __getitem__(
        self, shape: tuple[Extent, Extent] | tuple[Extent, Extent, SupportsIndex]
    ) -> Call:
        """`k[grid, block]` or `k[grid, block, shared]`, as between <<< and >>>."""
        return cast(Call, self._from_shape(shape))

    def _from_shape(self, shape: Any) -> Launch:
        label = self._label
        if type(shape) is not tuple or len(shape) not in (2, 3):
            raise TypeError(
                f"{label}: launch it as k[grid, block](...) or "
                "k[grid, block, shared](...); k.configure() takes the rest"
            )
        grid = dimensions(label, "grid", shape[0])
        block = dimensions(label, "block", shape[1])
        if len(shape) == 2 or shape[2] is None:
            return self._launch(Config(grid, block))
        return self._launch(
            Config(grid, block, whole_number(label, "shared", shape[2]))
        )

    def configure(
        self,
        grid: Extent,
        block: Extent,
        shared: SupportsIndex | None = None,
        stream: object = None,
        device: object = None,
        cluster: Extent | None = None,
        cooperative: bool | None = None,
    ) -> Call:
        """The full form of a launch. The result can be kept, and shared by threads."""
        label = self._label
        config = self._from_shape((grid, block, shared))._config._replace(
            stream=stream_handle(label, stream),
            device=device_ordinal(label, device),
            cluster=None if cluster is None else dimensions(label, "cluster", cluster),
            cooperative=None if cooperative is None else bool(cooperative),
        )
        return cast(Call, native.accelerate(self._launch(config, stream)))

    def forall(self, n: Extent, **options: Any) -> Call:
        """Enough threads for `n` items or `(width, height)`. Options as `configure`."""
        threads = self._forall_threads
        if threads and type(n) is int and n > 0 and not options:
            return self[(n + threads - 1) // threads, threads]
        return cast(Call, self._cover(n, **options))

    def _cover(self, n: Any, **options: Any) -> Any:
        label, entries = self._label, self._entries()
        if unknown := options.keys() - Config._fields[2:]:
            name, known = min(unknown), ", ".join(Config._fields[2:])
            raise TypeError(f"{label}: forall has no option {name}; it takes {known}")
        sizes = n if isinstance(n, (tuple, list)) else (n,)
        if len(sizes) not in (1, 2):
            raise ValueError(
                f"{label}: forall takes n or (width, height) but got {len(sizes)} sizes"
            )
        items = [*(whole_number(label, "forall", size) for size in sizes), 1, 1][:3]
        threads = min(_FORALL_THREADS, *(e.max_threads or 1024 for e in entries))
        width = threads if len(sizes) == 1 else min(_FORALL_TILE, threads)
        block = entries[0].block or (width, threads // width, 1)
        cluster = options.get("cluster") or entries[0].cluster
        if not (entries[0].block or entries[0].cluster):
            self._forall_threads = threads
        steps = dimensions(label, "cluster", cluster or 1)
        grid = [
            max(-(-count // (size * step)), 1) * step
            for count, size, step in zip(items, block, steps, strict=True)
        ]
        launch: Any = self.configure(grid, block, **options)
        if prod(items):
            return launch
        return self._launch(launch._config._replace(grid=NOTHING))

    def max_active_blocks(
        self, block: Extent, shared: SupportsIndex = 0, device: object = None
    ) -> int:
        """The largest grid that a cooperative launch can have."""
        config = self.configure(1, block, shared, device=device)._config  # type: ignore[attr-defined]
        ordinal = placement.device_without_arrays(config)
        return min(
            entry.load(ordinal).max_active_blocks(config.block, config.shared or 0)
            for entry in self._present(self._entries(), ordinal)
        )

    def pack(self, /, *args: object, **kwargs: object) -> bytes:
        """The checked arguments, laid out as the kernel declares them."""
        entry, args, values, arrays, _ = self._check(args, kwargs, None)
        placement.common_device(entry.signature, args, arrays)
        return entry.signature.layout.pack(*values)

    def _entries(self) -> tuple[Entry, ...]:
        try:
            return self._module._code.index[self._key]
        except KeyError:
            raise CudaError(
                f"{self._label} is no longer in its module, which was reloaded"
            ) from None

    def _present(self, entries: tuple[Entry, ...], ordinal: int) -> tuple[Entry, ...]:
        """Those in the image that this device runs; all, if it has none of them."""
        loaded = entries[0].code.load(self._label, ordinal)
        return tuple(entry for entry in entries if loaded.holds(entry.row)) or entries

    def _check(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], config: Config | None
    ) -> Checked:
        """Pick the entry for a call, and check the call. No config, no driver."""
        entries = self._entries()
        if len(entries) == 1 and self._key[0] != "family":
            return check_against(entries[0], args, kwargs)
        first = entries[0].row.get("targets", {}).keys()
        if all(entry.row.get("targets", {}).keys() == first for entry in entries):
            return self._choose(entries, args, kwargs)
        if config is None or config.grid is NOTHING:
            lowest = next(iter(first))
            present = tuple(e for e in entries if lowest in e.row["targets"])
        else:
            ordinal = placement.device_before_checking(
                (*args, *kwargs.values()), config
            )
            present = self._present(entries, ordinal)
        try:
            return self._choose(present, args, kwargs)
        except TypeError as refusal:
            if self._key[0] != "family":
                raise
            # If a member for another GPU fits, loading it will say which GPU.
            try:
                return self._choose(entries, args, kwargs)
            except TypeError:
                raise refusal from None

    def _choose(
        self, entries: tuple[Entry, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Checked:
        if len(entries) == 1 and self._key[0] != "family":
            return check_against(entries[0], args, kwargs)
        return choose(self._label, entries, args, kwargs, self._choices)

    def __call__(self, /, *args: object, **kwargs: object) -> None:
        raise TypeError(
            f"{self._label} needs a grid and a block: call it as k[grid, block](...) "
            "or k.forall(n)(...)"
        )

    @property
    def __signature__(self) -> "inspect.Signature":
        from inspect import Parameter, Signature

        lists = [entry.signature.params for entry in self._entries()]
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

    def __reduce__(self) -> tuple[Any, ...]:
        from .stdlib import restore

        return restore, (self._module.name, self._key, self.name)
