"""What depends on wgpu and the device: samplers, workgroups, and who is to blame."""

import numpy as np
import pytest
from support.shaders import SHADERS, entry, shader, texture

import cudagen

pytestmark = pytest.mark.wgpu

SAMPLING = shader("""
@group(0) @binding(1) var counts: texture_2d<u32>;
@group(0) @binding(2) var picture: texture_2d<f32>;
@group(0) @binding(3) var picker: sampler;
@group(0) @binding(4) var blender: sampler;

/// @call counts, picker, picture, blender -> y[2]
/// @grid 1
@compute @workgroup_size(1) fn gather() {
  y[0] = f32(dot(textureGather(0, counts, picker, vec2(0.5)), vec4(1u)));
  y[1] = textureSampleLevel(picture, blender, vec2(0.6, 0.5), 0).r;
}
""")
WORKGROUPS = shader("""
override N = 2u;
override WIDTH = 2 * N;
override LENGTH = 8;
alias Tile = array<array<vec2<f32>, 2>, (LENGTH >> 1) * 2,>;
var<workgroup> tile: Tile;
var<workgroup> row: array<f32, N>;

@compute @workgroup_size(1, WIDTH,)
fn follows(@builtin(local_invocation_index) i: u32) { y[i] = 1; }
@compute @workgroup_size(N * N, N) fn computed() { y[0] = 2; }
@compute @workgroup_size(1) fn tiled() { y[0] = tile[0][0].x + row[0] + 3; }
""")


@pytest.fixture(scope="module")
def package(build):
    sources = {
        "sampling.wgsl": SAMPLING,
        "workgroups.wgsl": WORKGROUPS,
        "barrier.wgsl": shader(entry(body="y[0] = 1.0; subgroupBarrier();")),
    }
    return build(SHADERS | sources).load()


def test_each_sampler_may_filter_if_its_texture_can(package, bare_device):
    gather, nearest = package.sampling.gather, bare_device.create_sampler()
    linear = bare_device.create_sampler(mag_filter="linear", min_filter="linear")
    counts = texture(bare_device, "r32uint", np.array([3, 4], "uint32"))
    bytes_ = texture(bare_device, "r8unorm", np.array([0, 255], "uint8"))
    floats = texture(bare_device, "r32float", np.array([5, 6], "float32"))
    for picture, blender, expected in [
        (bytes_, linear, 0.7),
        (bytes_, nearest, 1),
        (floats, nearest, 6),
        (floats.create_view(), nearest, 6),
        (bytes_, linear, 0.7),
    ]:
        y = gather(counts, nearest, picture, blender)
        assert y.tolist() == pytest.approx([14, expected], abs=0.01)
    with pytest.raises(
        ValueError, match=r"picker uses filtering, but .* all 'nearest'"
    ):
        gather(counts, linear, bytes_, nearest)


def test_a_workgroup_that_overrides_size_is_checked(package):
    module, y = package.workgroups, np.zeros(8, "float32")
    module.follows.configure(1, overrides={"N": 3})(y)
    assert y.tolist() == [1] * 6 + [0] * 2
    module.tiled.configure(1, overrides={"LENGTH": 64})(y)
    assert y[0] == 3
    for function, overrides, told in [
        (module.follows, {"N": 4096}, "has 8192 threads along y"),
        (module.computed, {"N": 16}, "has 4096 threads, but"),
        (module.tiled, {"LENGTH": 100_001}, "has 1600016 bytes, but"),
    ]:
        with pytest.raises(ValueError, match=told):
            function.configure(1, overrides=overrides)(y)
    with pytest.raises(ValueError, match=r"it has N, WIDTH, LENGTH$"):
        module.tiled.configure(1, overrides={"other": 1})


def test_a_shader_that_wgpus_naga_refuses_is_not_blamed_on_the_device(tree):
    text = "enable wgpu_binding_array;\n" + shader()
    if tree.write({**SHADERS, "a.wgsl": text}).run().status:
        pytest.skip("needs naga 30")
    told = r"(?s)a.main cannot be compiled by the naga within wgpu 0.*wgsl:1:8"
    with pytest.raises(RuntimeError, match=told):
        tree.load().a.main[1](np.zeros(1, "float32"))


def test_a_feature_that_only_wgpu_misses_is_blamed_on_the_device(package, wgpu):
    adapter = cudagen.wgpu.default_device().adapter
    device = adapter.request_device_sync(required_features=["subgroup"])
    with pytest.raises(RuntimeError, match="needs a feature that this device lacks"):
        package.barrier.main.configure(1, device)(np.zeros(1, "float32"))


@pytest.mark.parametrize("version", ["0.32.0", "0.34.0", "0.330.0"])
def test_another_series_of_wgpu_is_refused(build, version):
    program = f"""
import wgpu
wgpu.__version__ = {version!r}
from generated import search
search.halve[1](bytearray(4))
"""
    last = build("shaders", "--wgsl").python("-c", program).text.splitlines()[-1]
    assert f"ImportError: shaders need wgpu 0.33 to run, but {version} is" in last
