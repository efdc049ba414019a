"""Starts workgroup memory at zero, which WGSL promises and wgpu for Python omits.

The threads of a workgroup share the stores, and meet at a barrier before the entry's
own code.
"""

from .source import Part, Source


def with_zeroing(source: Source, entry: str) -> str:
    """Return a shader's text with code that zeroes the workgroup memory of an entry."""
    parts = [p for name in source.shared_by(entry) for p in source.parts_of(name)]
    if not parts:
        return source.text
    threads = _product(source.workgroup_size(entry))
    loops = "\n".join(_zeroing_loop(part, threads) for part in parts)
    function = f"fn cudagen_zero(cudagen_lane: u32) {{\n{loops}\nworkgroupBarrier(); }}"
    return f"{source.with_prologue(entry, 'cudagen_zero')}\n{function}\n"


def _zeroing_loop(part: Part, threads: str) -> str:
    """Return a loop over all of a part's places, whose arrays it treats as one."""
    counts = part.counts
    indices = (
        f"cudagen_i / {_product(counts[axis + 1 :])} % u32({count})"
        for axis, count in enumerate(counts)
    )
    place = part.path.format(*indices)
    is_atomic = part.type.startswith("atomic")
    store = f"atomicStore(&{place}, 0)" if is_atomic else f"{place} = {part.type}()"
    steps = f"cudagen_i < {_product(counts)}; cudagen_i += {threads}"
    return f"for (var cudagen_i = cudagen_lane; {steps}) {{ {store}; }}"


def _product(factors: list[str]) -> str:
    return f"({' * '.join(f'u32({each})' for each in factors) or '1u'})"
