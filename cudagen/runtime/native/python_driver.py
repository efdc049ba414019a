"""Checks a launch's shape and calls the driver, as `shape.h` and `plan.h` do.

A plan in Python launches with `cuLaunchKernelEx`, because ctypes is slow for each
argument, and that function takes four where `cuLaunchKernel` takes eleven.
"""

import ctypes
import struct
from functools import lru_cache
from math import prod
from operator import mod
from typing import Any, NamedTuple

from ..config import NOTHING, Config
from .specs import Checks, PlanSpec

# The `struct` formats of a CUlaunchConfig, which has its stream between these two.
SHAPE_FORMAT, ATTRIBUTES_FORMAT = "7I4x", "QI4x"
CONFIG_SIZE = struct.calcsize(f"<{SHAPE_FORMAT}Q{ATTRIBUTES_FORMAT}")

_ATTRIBUTE = struct.Struct("<i4x3i52x")  # a CUlaunchAttribute
_COOPERATIVE, _CLUSTER_DIMENSION, _DEPENDENT, _PRIORITY, _CARVEOUT = 2, 4, 6, 8, 14

_Function = ctypes.CFUNCTYPE(ctypes.c_int)


class Shape(NamedTuple):
    """A `Config` that is within a plan's limits, as the parts of a CUlaunchConfig."""

    driver: "Driver"  # of the plan that checked it
    dimensions: bytes
    stream: int | None
    attributes: bytes  # their address and count
    is_routine: bool  # As in `Driver`, but False for a cooperative launch.
    memory: object  # holds the attributes


class Driver:
    """Starts the kernel of one plan.

    Attributes:
        launch: `cuLaunchKernelEx`, which releases the GIL.
        function: The kernel's handle, in the form that ctypes passes fastest.
        is_routine: Whether `launch` may be tried in whatever context is current. The
            driver refuses any context but the kernel's own, or a green one within it.
    """

    def __init__(self, spec: PlanSpec, has_array: bool) -> None:
        # The slots hold arrays, which a plan must not keep alive.
        self._spec, self._has_array = spec._replace(slots=()), has_array
        fields = spec.driver
        self.launch = _Function(fields.launch_ex)
        self.function = ctypes.byref(ctypes.c_char.from_address(fields.function))
        self.is_routine = has_array and not (fields.is_capturing or spec.fills_gpu)
        self._get_context = _Function(fields.get_context)
        self._get_device = _Function(fields.get_device)
        self._push_context = _Function(fields.push_context)
        self._pop_context = _Function(fields.pop_context)
        self._is_capturing = fields.is_capturing and _Function(fields.is_capturing)
        self.shape_of = lru_cache(256)(self._shape_of)

    def _shape_of(self, config: Config) -> Shape:
        """Check and pack a config, or raise ValueError if the slow path must see it."""
        spec = self._spec
        is_cooperative = (
            spec.grid_sync if config.cooperative is None else config.cooperative
        )
        facts = self._facts(config, is_cooperative)
        is_special = is_cooperative or facts["cluster_x"]
        limits = spec.limits + (spec.special_limits if is_special else ())
        if config.items or not _passes(limits, facts):
            raise ValueError("the plan does not take this shape")
        # With no array and no `device=`, a stream would choose the GPU.
        if not self._has_array and config.device is None and config.stream is not None:
            raise ValueError("the plan does not know the stream's GPU")

        attributes = self._attributes(config, is_cooperative)
        memory = ctypes.create_string_buffer(b"".join(attributes))
        address = ctypes.addressof(memory) if attributes else 0
        dimensions = *config.grid, *config.block, config.shared or 0
        return Shape(
            self,
            struct.pack(f"<{SHAPE_FORMAT}", *dimensions),
            config.stream,
            struct.pack(f"<{ATTRIBUTES_FORMAT}", address, len(attributes)),
            self.is_routine and not is_cooperative,
            memory,
        )

    def _facts(self, config: Config, is_cooperative: bool) -> dict[str, int]:
        """Return the numbers that a plan's limits name."""
        grid, block, cluster = (
            config.grid,
            config.block,
            config.cluster or self._spec.cluster,
        )
        return {
            **dict(zip(("grid_x", "grid_y", "grid_z"), grid, strict=True)),
            **dict(zip(("block_x", "block_y", "block_z"), block, strict=True)),
            **dict(zip(("cluster_x", "cluster_y", "cluster_z"), cluster, strict=True)),
            "threads": prod(block),
            "shared": -1 if config.shared is None else config.shared,
            "device": self._spec.device if config.device is None else config.device,
            "cluster_blocks": prod(cluster),
            "uneven": cluster != NOTHING and any(map(mod, grid, cluster)),
            "cooperative": is_cooperative,
            "blocks": prod(grid),
        }

    def _attributes(self, config: Config, is_cooperative: bool) -> list[bytes]:
        """Return the attributes that the slow path would give a launch."""
        fields, rows = self._spec.driver, list[tuple[int, ...]]()
        if config.cluster:
            rows.append((_CLUSTER_DIMENSION, *config.cluster))
        if is_cooperative:
            rows.append((_COOPERATIVE, 1, 0, 0))
        if config.dependent and fields.can_wait:
            rows.append((_DEPENDENT, 1, 0, 0))
        if config.carveout is not None and fields.has_carveout:
            rows.append((_CARVEOUT, config.carveout, 0, 0))
        if config.priority is not None:
            rows.append((_PRIORITY, config.priority, 0, 0))
        return [_ATTRIBUTE.pack(*row) for row in rows]

    def submit(self, config: Any, params: Any, stream: int, device: object) -> bool:
        """Launch in the kernel's own context, and return whether that succeeded.

        `config` and `params` are as the driver takes them. `device` is the caller's
        `device=`.
        """
        own, current = self._spec.driver.context, ctypes.c_void_p()
        if self._get_context(ctypes.byref(current)):
            return False
        if current.value == own:
            return self._launch_unless_captured(config, params, stream)
        if not self._has_array and device is None:  # The context chooses the GPU.
            return False
        # Another context on the same GPU may be a green one, which must stay current.
        # Leave that to the slow path.
        ordinal = ctypes.c_int()
        if current and (
            self._get_device(ctypes.byref(ordinal))
            or ordinal.value == self._spec.device
        ):
            return False
        if self._push_context(ctypes.c_void_p(own)):
            return False
        try:
            return self._launch_unless_captured(config, params, stream)
        finally:
            self._pop_context(ctypes.byref(current))

    def _launch_unless_captured(self, config: Any, params: Any, stream: int) -> bool:
        # Code that a graph captures must never be unloaded. The slow path sees to that.
        if self._is_capturing:
            state = ctypes.c_int()
            if (
                self._is_capturing(ctypes.c_void_p(stream), ctypes.byref(state))
                or state
            ):
                return False
        return not self.launch(config, self.function, params, None)


def _passes(checks: Checks, facts: dict[str, int]) -> bool:
    return all(low <= facts[fact] <= high for fact, low, high, _ in checks)
