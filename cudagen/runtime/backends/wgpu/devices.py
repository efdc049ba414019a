"""The default wgpu device, and what can be learned of a device and its resources."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import describe
from .libraries import wgpu

Layout = Mapping[str, Any]  # WebGPU's layout of one binding

FILTERING: Layout = {"sampler": {"type": "filtering"}}
_NON_FILTERING: Layout = {"sampler": {"type": "non-filtering"}}

# The features that the default device asks for, where its adapter has them
_USEFUL = {
    *("immediates", "subgroup", "subgroup-barrier", "float32-filterable"),
    *("shader-f16", "shader-f64", "shader-i16", "shader-int64"),
    *("shader-float32-atomic", "shader-int64-atomic-all-ops"),
    *("shader-int64-atomic-min-max", "texture-adapter-specific-format-features"),
}
_lock = threading.Lock()
_is_nearest = WeakKeyDictionary[wgpu.GPUSampler, bool]()


def default_device() -> wgpu.GPUDevice:
    """Return the device that shaders run on when nothing names another.

    This is wgpu's own default device, with every feature for shaders that its adapter
    has. If your program made that device earlier without them, this is a second device
    on the same adapter.

    Returns:
        A `wgpu.GPUDevice`, which is the same at every call.

    Raises:
        RuntimeError: wgpu finds no device.

    Example:
        ```python
        print(cudagen.wgpu.default_device().adapter.summary)
        ```
    """
    with _lock:
        return _default_device()


@cache
def _default_device() -> wgpu.GPUDevice:
    with suppress(RuntimeError):  # It exists already.
        wgpu.utils.preconfigure_default_device("cudagen", preferred_features=_USEFUL)
    try:
        device = wgpu.utils.get_default_device()
    except RuntimeError as error:
        raise RuntimeError(
            f"wgpu found no device ({error}). With no GPU, install Mesa's llvmpipe: "
            "`apt-get install mesa-vulkan-drivers`"
        ) from None
    if lacking := (_USEFUL & device.adapter.features) - device.features:
        features = sorted(lacking | device.features)
        return device.adapter.request_device_sync(required_features=features)
    return device


def checked_device(display_name: str, device: object) -> wgpu.GPUDevice | None:
    """Return a caller's `device` argument, or raise TypeError if it is no device."""
    if not (device is None or isinstance(device, wgpu.GPUDevice)):
        raise TypeError(
            f"{display_name}: device takes a GPUDevice but got {describe(device)}"
        )
    return device


# Makes a plan's key for a buffer. Public properties take ten times as long to read.
facts_of_buffer = attrgetter("_size", "_usage", "_map_state", "_device")


def device_of(resource: Any) -> wgpu.GPUDevice:
    return resource._device  # wgpu has no public name for it.


def can_bind(device: wgpu.GPUDevice, resource: Any, layout: Layout) -> bool:
    """Return whether a resource suits a layout. The only way to ask wgpu is to try."""
    entry = {"binding": 0, "visibility": wgpu.ShaderStage.COMPUTE, **layout}
    try:
        device.create_bind_group(
            layout=device.create_bind_group_layout(entries=[entry]),
            entries=[{"binding": 0, "resource": resource}],
        )
    except wgpu.GPUValidationError:
        return False
    return True


def enforce_limit(
    display_name: str, device: wgpu.GPUDevice, limit: str, what: str, amount: int
) -> None:
    """Raise ValueError if an amount exceeds a limit. `what` has `{}` for the amount."""
    if amount > device.limits[limit]:
        raise ValueError(
            f"{display_name}: {what.format(amount)}, but the device's {limit} is "
            f"{device.limits[limit]}"
        )


def kind_of(resource: Any) -> object:
    """Return the properties of a sampler, texture or view that `layout_for` reads."""
    if not isinstance(resource, wgpu.GPUSampler):
        return getattr(resource, "texture", resource).format
    if resource not in _is_nearest:
        _is_nearest[resource] = can_bind(device_of(resource), resource, _NON_FILTERING)
    return _is_nearest[resource]


def layout_for(resource: Any, declared: Layout) -> Layout:
    """Return the most permissive layout that suits a sampler or texture.

    WGSL does not say whether a sampler filters, but a pipeline must. Integer textures,
    and some formats of floats, can be read only with a sampler that is declared not to
    filter. So the layout is chosen to suit the resource that is passed.
    """
    if declared == FILTERING and kind_of(resource):
        return _NON_FILTERING
    texture = declared.get("texture", {})
    is_float = texture.get("sample_type") == "float"
    if is_float and not can_bind(device_of(resource), resource, declared):
        return {"texture": {**texture, "sample_type": "unfilterable-float"}}
    return declared
