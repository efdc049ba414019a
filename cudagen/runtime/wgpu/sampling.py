"""Chooses the layout of a sampler or a sampled texture to suit the one that is passed.

WGSL does not say whether a sampler filters, but a pipeline must. Integer textures, and
some formats of floats, can be read only with a sampler that is declared not to.
"""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from .devices import can_bind, device_of
from .libraries import wgpu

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
