"""The device to use where nothing names one, and its limits."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import describe
from .libraries import wgpu

_USEFUL = {
    *("immediates", "subgroup", "subgroup-barrier", "float32-filterable"),
    *("shader-f16", "shader-f64", "shader-i16", "shader-int64"),
    *("shader-float32-atomic", "shader-int64-atomic-all-ops"),
    *("shader-int64-atomic-min-max", "texture-adapter-specific-format-features"),
}
_lock = threading.Lock()


def default_device() -> Any:
    """wgpu's own default, with each feature for shaders that its adapter has.

    If that was made earlier and lacks some, this is another device on its adapter.
    """
    with _lock:
        return _default_device()


@cache
def _default_device() -> Any:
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


def checked_device(display_name: str, device: object) -> Any:
    if not (device is None or isinstance(device, wgpu.GPUDevice)):
        raise TypeError(
            f"{display_name}: device takes a GPUDevice but got {describe(device)}"
        )
    return device


# Its properties of these names take ten times as long.
facts_of_buffer = attrgetter("_size", "_usage", "_map_state", "_device")


def device_of(resource: Any) -> Any:
    return resource._device  # wgpu has no public name for it.


def can_bind(device: Any, resource: Any, layout: Mapping[str, Any]) -> bool:
    """Try whether a resource suits a layout, to learn what wgpu does not show of it."""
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
    display_name: str, device: Any, limit: str, what: str, amount: int
) -> None:
    """`what` has `{}` for the amount."""
    if amount > device.limits[limit]:
        raise ValueError(
            f"{display_name}: {what.format(amount)}, but the device's {limit} is "
            f"{device.limits[limit]}"
        )


# MERGED: Chooses the layout of a sampler or a sampled texture to suit the one that is passed.
# MERGED:
# MERGED: WGSL does not say whether a sampler filters, but a pipeline must. Integer textures, and
# MERGED: some formats of floats, can be read only with a sampler that is declared not to.
Layout = Mapping[str, Any]  # WebGPU's, of one binding

FILTERING: Layout = {"sampler": {"type": "filtering"}}
_NON_FILTERING: Layout = {"sampler": {"type": "non-filtering"}}

_is_nearest = WeakKeyDictionary[Any, bool]()


def kind_of(resource: Any) -> object:
    """Return all that `layout_for` depends on, of a sampler, a texture or a view."""
    if not isinstance(resource, wgpu.GPUSampler):
        return getattr(resource, "texture", resource).format
    if resource not in _is_nearest:
        _is_nearest[resource] = can_bind(device_of(resource), resource, _NON_FILTERING)
    return _is_nearest[resource]


def layout_for(resource: Any, declared: Layout) -> Layout:
    """Return the layout under which a resource can be used in the most ways."""
    if declared == FILTERING and kind_of(resource):
        return _NON_FILTERING
    texture = declared.get("texture", {})
    is_float = texture.get("sample_type") == "float"
    if is_float and not can_bind(device_of(resource), resource, declared):
        return {"texture": {**texture, "sample_type": "unfilterable-float"}}
    return declared
