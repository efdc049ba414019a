"""Runs a small shader once, to learn what only the device can tell."""

from collections.abc import Mapping, Sequence
from typing import Any

from .arrays import upload
from .libraries import np


def declare_words(binding: int) -> str:
    """Return the declaration of `cudagen_words`, through which added code answers."""
    variable = "var<storage, read_write> cudagen_words: array<u32>"
    return f"\n@group(0) @binding({binding}) {variable};\n"


def probe(
    device: Any,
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
