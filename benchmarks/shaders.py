"""The time of a dispatch through cudagen, beside the same one by hand with wgpu.

    python benchmarks/shaders.py [--rows N]

It needs naga and the extra `wgpu`, and runs on wgpu's default device.
"""

import argparse
import itertools
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import wgpu
from support import cudagen_command
from wgpu.utils.compute import compute_with_buffers

import cudagen

BURST, ROUNDS, COLS = 20, 100, 16
SHADER = """
struct Sizes { rows: u32, cols: u32, scale: f32 }
var<immediate> sizes: Sizes;
@group(0) @binding(0) var<storage, read> matrix: array<f32>;
@group(0) @binding(1) var<storage, read> query: array<f32>;
@group(0) @binding(2) var<storage, read_write> scores: array<f32>;

fn four(row: u32, c: u32) -> f32 {
  let at = row * sizes.cols + c;
  let m = vec4(matrix[at], matrix[at + 1], matrix[at + 2], matrix[at + 3]);
  return dot(m, vec4(query[c], query[c + 1], query[c + 2], query[c + 3]));
}

/// @call matrix[rows, cols], query[cols], scale = 1 -> scores[rows]
/// @require cols == 16
/// @threads rows
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if id.x >= sizes.rows { return; }
  let sum = four(id.x, 0) + four(id.x, 4) + four(id.x, 8) + four(id.x, 12);
  scores[id.x] = sum * sizes.scale;
}

/// @call matrix[rows, cols], query[cols], scale = 1 -> scores[rows]
/// @threads rows
@compute @workgroup_size(64)
fn looping(@builtin(global_invocation_id) id: vec3<u32>) {
  if id.x >= sizes.rows { return; }
  var sum = 0.0;
  for (var c = 0u; c < sizes.cols; c++) {
    sum += matrix[id.x * sizes.cols + c] * query[c];
  }
  scores[id.x] = sum * sizes.scale;
}
"""
Contenders = dict[str, Callable[[], Any]]


class ByHand:
    """Dispatches the shader with wgpu's own API."""

    def __init__(self, device: Any, rows: int) -> None:
        self.device, self.rows = device, rows
        kinds = enumerate(["read-only-storage", "read-only-storage", "storage"])
        self.layout = device.create_bind_group_layout(
            entries=[
                {"binding": i, "visibility": "COMPUTE", "buffer": {"type": kind}}
                for i, kind in kinds
            ]
        )
        self.pipeline = device.create_compute_pipeline(
            layout=device.create_pipeline_layout(
                bind_group_layouts=[self.layout], immediate_size=12
            ),
            compute={
                "module": device.create_shader_module(code=SHADER),
                "entry_point": "main",
            },
        )

    def bind(self, *buffers: Any) -> Any:
        entries = [{"binding": i, "resource": each} for i, each in enumerate(buffers)]
        return self.device.create_bind_group(layout=self.layout, entries=entries)

    def dispatch(self, group: Any) -> None:
        encoder = self.device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(self.pipeline)
        work.set_bind_group(0, group)
        work.set_immediates(0, struct.pack("IIf", self.rows, COLS, 1), 0, 12)
        work.dispatch_workgroups(-(-self.rows // 64))
        work.end()
        self.device.queue.submit([encoder.finish()])

    def returning(self, matrix: Any, query: Any) -> Any:
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        scores = self.device.create_buffer(size=4 * self.rows, usage=usage)
        self.dispatch(self.bind(matrix, query, scores))
        return scores

    def with_numpy(self, *arrays: Any) -> Any:
        create, usage = self.device.create_buffer_with_data, wgpu.BufferUsage.STORAGE
        scores = self.returning(*(create(data=each, usage=usage) for each in arrays))
        return np.frombuffer(self.device.queue.read_buffer(scores), "float32")


def generated(folder: Path) -> Any:
    (folder / "dots.wgsl").write_text(SHADER)
    command = cudagen_command("dots.wgsl", "-o", "shaders_built", "--wgsl")
    subprocess.run(command, cwd=folder, check=True)
    sys.path.insert(0, str(folder))
    return import_module("shaders_built.dots")


def tables(module: Any, rows: int) -> list[Contenders]:
    """Return three tables of contenders, after checking their results.

    The first contender of each table is the peer that the others are compared with.
    """
    entry, device = module.main, cudagen.wgpu.default_device()
    hand, groups = ByHand(device, rows), -(-rows // 64)
    matrix = np.random.default_rng(0).standard_normal((rows, COLS), "float32")
    query, sizes = matrix[0].copy(), module.Sizes(rows=rows, cols=COLS, scale=1)
    hosts = matrix, query, np.zeros(rows, "float32")
    m, q, scores = map(cudagen.wgpu.array, hosts)
    buffers = [cudagen.wgpu.array(each).buffer for each in hosts]
    group = hand.bind(*buffers)
    scales = itertools.count(1, 2**-23)  # Each is a different float32.
    # `compute_with_buffers` cannot pass immediates, so it gets a constant.
    constants = SHADER.replace(
        "var<immediate> sizes: Sizes", f"const sizes = Sizes({rows}, {COLS}, 1)"
    )
    found: list[Contenders] = [
        {
            "By hand, GPUBuffers": lambda: hand.dispatch(hand.bind(*buffers)),
            "entry[groups], GPUBuffers": lambda: entry[groups](sizes, *buffers),
            "entry[groups], device arrays": lambda: entry[groups](sizes, m, q, scores),
            "entry[groups], a new struct each call": lambda: entry[groups](
                module.Sizes(rows=rows, cols=COLS, scale=next(scales)), m, q, scores
            ),
            "Function, output passed": lambda: entry(m, q, scores=scores),
            "By hand, bind group prebuilt": lambda: hand.dispatch(group),
        },
        {
            "By hand, new output": lambda: hand.returning(*buffers[:2]),
            "Function, device arrays": lambda: entry(m, q),
            "Function, a new scalar each call": lambda: entry(m, q, next(scales)),
            "Function, a loop": lambda: module.looping(m, q),
        },
        {
            "By hand, NumPy": lambda: hand.with_numpy(matrix, query),
            "Function, NumPy": lambda: entry(matrix, query),
            "Function, NumPy, a loop": lambda: module.looping(matrix, query),
            "compute_with_buffers": lambda: compute_with_buffers(
                {0: matrix, 1: query}, {2: (rows, "f")}, constants, n=groups
            )[2],
        },
    ]
    for name, call in (item for table in found for item in table.items()):
        written = buffers[2] if "By hand" in name or "GPUBuffers" in name else scores
        entry(m, q, 0, scores=scores)  # Zero both outputs.
        device.queue.write_buffer(buffers[2], 0, hosts[2])
        result = call()
        np.testing.assert_allclose(
            on_host(written if result is None else result), matrix @ query, atol=1e-4
        )
    return found


def on_host(result: Any) -> Any:
    if isinstance(result, wgpu.GPUBuffer):
        return cudagen.wgpu.default_device().queue.read_buffer(result).cast("f")
    return result.numpy() if isinstance(result, cudagen.wgpu.Array) else result


def microseconds(contenders: Contenders) -> dict[str, list[Any]]:
    """Return each round's (wall, CPU) time for one call of each contender.

    Wall time lasts until the device is idle. CPU time is that of this thread.
    """
    samples: dict[str, list[Any]] = {name: [] for name in contenders}
    marker = cudagen.wgpu.array(bytes(4))
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            start, used = time.perf_counter(), time.thread_time()
            for _ in range(BURST):
                call()
            used = time.thread_time() - used
            marker.numpy()  # This waits for the device.
            seconds = np.array([time.perf_counter() - start, used])
            samples[name].append(seconds / BURST * 1e6)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=64)
    rows = parser.parse_args().rows
    print(f"{cudagen.wgpu.default_device().adapter.summary}; wgpu {wgpu.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for table in tables(generated(Path(folder)), rows):
            samples = microseconds(table)
            peer = next(iter(samples.values()))
            for name, times in samples.items():
                (wall, cpu), ratios = np.median([times, np.divide(times, peer)], axis=1)
                cells = f"{wall:.0f} | {ratios[0]:.2f} | {cpu:.0f} | {ratios[1]:.2f}"
                print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
