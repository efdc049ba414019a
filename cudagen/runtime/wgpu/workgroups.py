"""Checks a workgroup against the device's limits, once the overrides are known.

wgpu checks no size that depends on an override. Only WGSL can evaluate such a size, so
a probe computes it on the device.
"""

from collections.abc import Mapping
from math import prod
from typing import Any

from ..description.schema import KernelInfo
from ..description.shaders import read_entry
from .devices import enforce_limit
from .probes import probe


def enforce_workgroup(
    title: str,
    shader: Any,
    info: KernelInfo,
    given: Mapping[str, float],
    constants: Mapping[str, float],
) -> None:
    """Raise ValueError if a workgroup has too many threads or too much memory.

    `given` are the dispatch's overrides by name, and `constants` are the pipeline's.
    """
    entry, device = read_entry(info.shader), shader.device
    size, arrays = list(info.needs.block or ()), entry.workgroup_arrays
    counts: list[int] = []
    axes = shader.source.workgroup_size(info.name) if arrays or given else []
    if arrays or not all(each.rstrip("iu").isdigit() for each in axes):
        sizes = [*axes, *(shader.source.parts_of(name)[0].counts[0] for name in arrays)]
        stores = (f"cudagen_words[{i}] = u32({each});" for i, each in enumerate(sizes))
        found = probe(device, shader.text, "".join(stores), [0] * len(sizes), constants)
        size, counts = found[:3], found[3:]
    for axis, count in zip("xyz", size, strict=True):
        limit = f"max-compute-workgroup-size-{axis}"
        what = f"a workgroup has {{}} threads along {axis}"
        enforce_limit(title, device, limit, what, count)
    limit = "max-compute-invocations-per-workgroup"
    enforce_limit(title, device, limit, "a workgroup has {} threads", prod(size))
    lengths = map(prod, zip(counts, arrays.values(), strict=True))
    total = entry.workgroup_bytes + sum(each + -each % 16 for each in lengths)
    limit = "max-compute-workgroup-storage-size"
    enforce_limit(title, device, limit, "a workgroup has {} bytes", total)
