"""One build of a module: its images, what they hold, and where they are loaded."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from . import device as devices
from . import driver, images
from .config import Dimensions
from .device import Device
from .errors import CudaError
from .function import Function
from .images import Image
from .signature import Signature
from .targets import Target, show_version
from .types.aggregates import Field
from .types.table import TypeTable

Row = Mapping[str, Any]
# How a kernel object finds its entries: by "family", "name" or "symbol".
Key = tuple[str, str]

_LOG_BYTES = 4096


class Loaded(NamedTuple):
    image: Image
    handle: Any

    def holds(self, row: Row) -> bool:
        return "targets" not in row or str(self.image.target) in row["targets"]


class Entry:
    """One signature of one kernel. It belongs to its code, and so do its bytes."""

    def __init__(self, code: "Code", row: Row) -> None:
        self.code, self.row = code, row
        self.name: str = row["name"]
        self.symbol: str = row.get("symbol", self.name)
        self.label = f"{code.label}.{self.name}"
        self.max_threads: int | None = row.get("max_threads")
        self.block: Dimensions | None = _tuple(row.get("block"))
        self.cluster: Dimensions | None = _tuple(row.get("cluster"))
        self.dynamic_shared: bool = row.get("dynamic_shared", False)
        self.grid_sync: bool = row.get("grid_sync", False)
        self.functions: dict[int, Function] = {}

    @property
    def family(self) -> str:
        return self.name.partition("<")[0]

    @cached_property
    def signature(self) -> Signature:
        types = self.code.types
        fields = [Field(name, types[key], at) for name, key, at in self.row["params"]]
        return Signature(self.label, fields)

    def load(self, ordinal: int) -> Function:
        if ordinal not in self.functions:
            handle = self.code.handle_for(self.row, self.label, ordinal)
            function = Function(self, devices.get(ordinal), handle)
            self.functions.setdefault(ordinal, function)
        return self.functions[ordinal]


def _tuple(items: list[int] | None) -> Any:
    return tuple(items) if items else None


class Code:
    """Never unloaded: a launch in flight or a captured graph may still use it."""

    def __init__(
        self,
        label: str,
        images: tuple[Image, ...],
        describe: Callable[["Code"], Row],
        classes: Mapping[str, Any],
        after_load: Callable[["Code", int], None] | None = None,
    ) -> None:
        self.label, self.images = label, images
        self._describe, self._classes, self._after_load = describe, classes, after_load
        self.loaded: dict[int, Loaded] = {}
        self._lock = threading.RLock()

    @cached_property
    def description(self) -> Row:
        return self._describe(self)

    @cached_property
    def types(self) -> TypeTable:
        return TypeTable(self.description["types"], self._classes)

    @cached_property
    def entries(self) -> list[Entry]:
        return [Entry(self, row) for row in self.description["kernels"]]

    @cached_property
    def index(self) -> dict[Key, tuple[Entry, ...]]:
        index = defaultdict(list)
        for entry in self.entries:
            index["family", entry.family].append(entry)
            index["name", entry.name].append(entry)
            index["symbol", entry.symbol].append(entry)
        return {key: tuple(entries) for key, entries in index.items()}

    def load(self, label: str, ordinal: int) -> Loaded:
        """Load the best image for a device, once. `label` is who needs it."""
        with self._lock:
            if ordinal not in self.loaded:
                self.loaded[ordinal] = self._load_best(label, devices.get(ordinal))
                if self._after_load:
                    self._after_load(self, ordinal)
            return self.loaded[ordinal]

    def handle_for(self, row: Row, label: str, ordinal: int) -> Any:
        """The loaded module that has this kernel or variable."""
        loaded = self.load(label, ordinal)
        if loaded.holds(row):
            return loaded.handle
        device = devices.get(ordinal)
        built_for = ", ".join(Target.parse(t).capability for t in row["targets"])
        raise self._cannot_run(
            label,
            device,
            f"it was built only for {built_for}, and this GPU runs {loaded.image}",
            f"use such a GPU or, if the source defines it for this one, regenerate "
            f"with {device.capability} among the targets (--arch {device.capability}) "
            "and a toolkit that the driver supports",
        )

    def _load_best(self, label: str, device: Device) -> Loaded:
        gpu, version = device.capability, driver.version()
        candidates = images.loadable(self.images, gpu, version)
        if not candidates:
            cure = images.cure(self.images, gpu, version)
            raise self._cannot_run(label, device, "none of its code fits", cure)
        with device.current() as cuda:
            options = [
                cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
                cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
            ]
            for image in candidates:
                log = bytearray(_LOG_BYTES)
                status, handle = cuda.cuModuleLoadDataEx(
                    image.data() + b"\0", len(options), options, [log, len(log)]
                )
                if not status:
                    return Loaded(image, handle)
                # Tegra GPUs take no cubin but their own, yet may take the PTX.
                if status.name != "CUDA_ERROR_NO_BINARY_FOR_GPU":
                    break
        text = log.rstrip(b"\0").decode(errors="replace")
        raise driver.failure(status, f"loading {label} on {device}", text)

    def _cannot_run(self, label: str, device: Device, why: str, cure: str) -> CudaError:
        return CudaError(
            f"{label} cannot run on {device} with a driver for CUDA "
            f"{show_version(driver.version())}: {why}. The module holds "
            f"{', '.join(map(str, self.images))}. To cure it, {cure}."
        )
