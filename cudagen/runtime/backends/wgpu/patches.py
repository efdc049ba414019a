"""Makes up for three gaps in wgpu and llvmpipe, each by adding code to a shader.

- wgpu checks no workgroup size that depends on an override: `enforce_workgroup`.
- wgpu for Python does not zero workgroup memory: `with_zeroing`.
- llvmpipe silently cuts long loops short: `LoopGuard`.
"""

from collections.abc import Container, Mapping, Sequence
from itertools import count
from math import prod
from weakref import WeakKeyDictionary

from ...schema.description import KernelInfo, read_entry
from .arrays import upload
from .devices import enforce_limit
from .libraries import np, wgpu
from .source import Part, Source

_BUDGET = 65_535  # the iterations that llvmpipe allows all loops of one thread together
# The loop's count is stored twice: one word ends the loop, and the other checks it.
# With a single word, a compiler would fold the loop away.
_CHECK = """
fn cudagen_check_loops() {
  let wanted = cudagen_words[0];
  var turns = 0u;
  loop { turns++; if turns >= wanted { break; } }
  if turns != cudagen_words[1] { cudagen_words[2] = 1u; }
}
"""
_CALL = "cudagen_check_loops();"
# llvmpipe runs threads as SIMD lanes, and runs the spare lanes too, which could spin
# until the budget is spent. Within a branch their loads give zero, so the inner branch
# below excludes them.
_WRAPPER = "if cudagen_words[0] != 0u {{ if cudagen_words[1] != 0u {{ {} }} }} " + _CALL
_FLAG_OFFSET = 8  # of `cudagen_words[2]`, in bytes

_cuts_loops = WeakKeyDictionary[wgpu.GPUDevice, bool]()


def enforce_workgroup(
    display_name: str,
    device: wgpu.GPUDevice,
    source: Source,
    info: KernelInfo,
    given: Mapping[str, float],
    constants: Mapping[str, float],
) -> None:
    """Raise ValueError if a workgroup has too many threads or too much memory.

    Only WGSL can evaluate a size that depends on an override, so `probe` computes it on
    the device. `given` are the dispatch's overrides by name, and `constants` are all
    the overrides that the pipeline gets.
    """
    entry = read_entry(info.shader)
    size, arrays = list(info.needs.block or ()), entry.workgroup_arrays
    counts: list[int] = []
    axes = source.workgroup_size(info.name) if arrays or given else []
    if arrays or not all(each.rstrip("iu").isdigit() for each in axes):
        sizes = [*axes, *(source.parts_of(name)[0].counts[0] for name in arrays)]
        stores = (f"cudagen_words[{i}] = u32({each});" for i, each in enumerate(sizes))
        found = probe(device, source.text, "".join(stores), [0] * len(sizes), constants)
        size, counts = found[:3], found[3:]
    for axis, threads in zip("xyz", size, strict=True):
        limit = f"max-compute-workgroup-size-{axis}"
        what = f"a workgroup has {{}} threads along {axis}"
        enforce_limit(display_name, device, limit, what, threads)
    limit = "max-compute-invocations-per-workgroup"
    enforce_limit(display_name, device, limit, "a workgroup has {} threads", prod(size))
    lengths = map(prod, zip(counts, arrays.values(), strict=True))
    total = entry.workgroup_bytes + sum(each + -each % 16 for each in lengths)
    limit = "max-compute-workgroup-storage-size"
    enforce_limit(display_name, device, limit, "a workgroup has {} bytes", total)


def with_zeroing(source: Source, entry: str) -> str:
    """Return a shader's text, with code that zeroes an entry's workgroup memory.

    The threads of a workgroup share the stores, and meet at a barrier before the
    entry's own code.
    """
    parts = [p for name in source.shared_by(entry) for p in source.parts_of(name)]
    if not parts:
        return source.text
    threads = _product(source.workgroup_size(entry))
    loops = "\n".join(_zeroing_loop(part, threads) for part in parts)
    function = f"fn cudagen_zero(cudagen_lane: u32) {{\n{loops}\nworkgroupBarrier(); }}"
    return f"{source.with_prologue(entry, 'cudagen_zero')}\n{function}\n"


def _zeroing_loop(part: Part, threads: str) -> str:
    """Return a loop that zeroes a `Part`, with one index for all its nested arrays."""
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


def is_llvmpipe(device: wgpu.GPUDevice) -> bool:
    return "llvmpipe" in device.adapter.info["device"]


def cuts_loops(device: wgpu.GPUDevice) -> bool:
    """Test whether a device cuts long loops short, as only some Mesa releases do."""
    if device not in _cuts_loops:
        turns = 2 * _BUDGET
        _cuts_loops[device] = bool(probe(device, _CHECK, _CALL, [turns, turns, 0])[2])
    return _cuts_loops[device]


class LoopGuard:
    """Detects that llvmpipe has cut short the loops of one entry, on one device.

    llvmpipe gives all the loops of a thread one budget of 65,535 iterations. Once that
    is spent, each loop ends after its next iteration, and nothing is reported. So:

    1. The entry gets one more loop at its end, which should run twice.
    2. If that loop runs only once, the budget was spent, and the thread sets a flag.
    3. The dispatch waits for the flag, and raises if it is set.
    """

    def __init__(self, device: wgpu.GPUDevice, taken: Container[int]) -> None:
        """Make the flag's buffer, at a binding of group 0 that is not `taken`."""
        self._queue = device.queue
        self.binding = next(each for each in count() if each not in taken)
        self.buffer = upload(device, np.array([2, 2, 0], "uint32"))

    def added_to(self, text: str, entry: str) -> str:
        """Return a shader's text with the check at the end of an entry."""
        checked = Source(text).with_wrapper(entry, _WRAPPER.format)
        return checked + declare_words(self.binding) + _CHECK

    def reset(self, encoder: wgpu.GPUCommandEncoder) -> None:
        """Clear the flag before a dispatch."""
        encoder.clear_buffer(self.buffer, _FLAG_OFFSET, 4)

    def enforce(self, display_name: str) -> None:
        """Wait for the dispatch, and raise if a thread spent its budget."""
        if any(self._queue.read_buffer(self.buffer, _FLAG_OFFSET, 4)):
            raise RuntimeError(
                f"{display_name}: a thread's loops reached {_BUDGET:,} iterations,"
                " where llvmpipe ends them, so the results are not valid. Spread the"
                " work over more threads or dispatches, or run it on a GPU"
            )


def declare_words(binding: int) -> str:
    """Return the declaration of `cudagen_words`, where added code puts results."""
    variable = "var<storage, read_write> cudagen_words: array<u32>"
    return f"\n@group(0) @binding({binding}) {variable};\n"


def probe(
    device: wgpu.GPUDevice,
    text: str,
    statements: str,
    words: Sequence[int],
    constants: Mapping[str, float] = {},
) -> list[int]:
    """Run statements on one thread, and return what they leave in `cudagen_words`.

    `text` declares all else that they use, and `constants` are its overrides.
    """
    entry = f"@compute @workgroup_size(1) fn cudagen_probe() {{ {statements} }}"
    module = device.create_shader_module(code=text + declare_words(0) + entry)
    stage = {"module": module, "entry_point": "cudagen_probe", "constants": constants}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    buffer = upload(device, np.array(words, "uint32"))
    group = device.create_bind_group(
        layout=pipeline.get_bind_group_layout(0),
        entries=[{"binding": 0, "resource": buffer}],
    )
    encoder = device.create_command_encoder()
    work = encoder.begin_compute_pass()
    work.set_pipeline(pipeline)
    work.set_bind_group(0, group)
    work.dispatch_workgroups(1)
    work.end()
    device.queue.submit([encoder.finish()])
    return list(device.queue.read_buffer(buffer).cast("I"))
