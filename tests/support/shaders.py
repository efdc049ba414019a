"""What the tests of shaders need of the machine."""

import shutil
import subprocess
from functools import cache

import cudagen
from cudagen.generator.project.settings import Settings
from cudagen.generator.report import UsageError

SHADERS = {"pyproject.toml": "[tool.cudagen]\nwgsl = true\n"}


@cache
def lacking(marker):
    """Why tests with this marker cannot run, if they cannot."""
    from cudagen.generator.wgsl.naga import find_naga

    try:
        find_naga(Settings())
    except UsageError as error:
        return str(error)
    if marker == "naga":
        return None
    try:
        import wgpu
    except ImportError:
        return "needs the extra `wgpu`"
    adapters = wgpu.gpu.enumerate_adapters_sync()
    if not any(each.info["backend_type"] == "Vulkan" for each in adapters):
        return "needs a Vulkan driver, such as that of mesa-vulkan-drivers"
    return None if shutil.which("spirv-val") else "needs spirv-val, of spirv-tools"


def entry(name="main", body="y[0] = 1.0;"):
    return f"@compute @workgroup_size(1) fn {name}() {{ {body} }}\n"


def shader(*entries):
    buffer = "@group(0) @binding(0) var<storage, read_write> y: array<f32>;\n"
    return buffer + "".join(entries or [entry()])


def assert_right_or_refused(call, expected):
    """Require the right result, or the error for loops that llvmpipe cut short."""
    try:
        assert call() == expected
    except RuntimeError as error:
        assert "llvmpipe" in cudagen.wgpu.default_device().adapter.info["device"]
        assert "65,535 iterations, where llvmpipe ends them" in str(error)


def texture(device, format, values):
    """Return a texture of one row."""
    size = len(values), 1, 1
    made = device.create_texture(
        size=size, format=format, usage="TEXTURE_BINDING|COPY_DST"
    )
    layout = {"bytes_per_row": values.nbytes}
    device.queue.write_texture({"texture": made}, values, layout, size)
    return made


def assert_valid(spirv):
    flags = "--target-env", "vulkan1.2", "--uniform-buffer-standard-layout"
    subprocess.run(["spirv-val", *flags, "-"], input=spirv, check=True)
