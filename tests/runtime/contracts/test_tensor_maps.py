import gc
import weakref
from ast import literal_eval

import numpy as np
import pytest
from support.fake_arrays import FRESH, CupyArray, Tensor, address_on, shaped
from support.fake_driver import Hopper
from support.paths import paths

import cudagen
from cudagen.runtime.backends.cuda.tensor_maps import encoded

SOURCE = r"""
#include <cuda.h>
constexpr int ROWS = 8;
struct Maps { CUtensorMap from, to; };

/// @call x[batch, rows, cols]: float32 -> y[batch, rows, cols]: x.dtype
/// @let from = tensor_map(x, (1, ROWS, 32), swizzle=128, l2_promotion=256)
/// @let to = tensor_map(y, (1, ROWS, 32), 128)
/// @grid cdiv(cols, 32), cdiv(rows, ROWS), batch
/// @block 1
__global__ void copy(const __grid_constant__ Maps maps) {
  __shared__ alignas(1024) float tile[ROWS * 32];
  __shared__ unsigned long long arrived;
  unsigned at = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&arrived);
  asm volatile(
      "{.reg .pred p; mbarrier.init.shared::cta.b64 [%1], 1; fence.proxy.async.shared::cta;"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 1024;"
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%4, %5, %6}], [%1];"
      "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; @!p bra again;"
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%3, {%4, %5, %6}], [%0];"
      "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;}"
      :: "r"(at), "r"(barrier), "l"(&maps.from), "l"(&maps.to), "r"(blockIdx.x * 32),
         "r"(blockIdx.y * ROWS), "r"(blockIdx.z) : "memory");
}

/// @call x[n], extra[n] = None
/// @let map = tensor_map(x, 16, written=True)
/// @let other = tensor_map(extra, (16,))
/// @threads 1
__global__ void change(const __grid_constant__ CUtensorMap map, const __grid_constant__ CUtensorMap other) {}

__global__ void take(const __grid_constant__ CUtensorMap map) {}
"""


@pytest.fixture
def maps(build):
    return build({"maps.cu": SOURCE}, "--compiler", "nvrtc", arch="90").load().maps


@pytest.fixture
def cuda(install_driver):
    encoded.cache_clear()
    return install_driver([90, 90, 80], kind=Hopper)


def sent(cuda, index=0):
    """Decode a map of the last launch, skipping the padding that aligns it."""
    data = cuda.launches[-1].data.lstrip(b"\0")
    return literal_eval(data[128 * index :][:128].decode())


def test_a_map_has_the_drivers_order_and_follows_its_array(maps, cuda, libraries):
    array = Tensor(shaped((3, 10, 64), "bfloat16")[:, ::2, :40], device=1)
    made = cudagen.tensor_map(array, (1, 4, 32), 64, steps=(1, 2, 1), nan_fill=True)
    alive = weakref.ref(array)
    del array
    gc.collect()
    for libraries["torch"] in 1007, 1008:
        maps.take[1, 1](made)
        assert (cuda.launches[-1].device, cuda.launches[-1].stream) == (
            1,
            libraries["torch"],
        )
    tables = [40, 5, 3], [256, 1280], [32, 4, 1], [1, 2, 1]
    assert sent(cuda) == ("BFLOAT16", alive().address, *tables, 0, 2, 0, 1)
    assert bytes(made) == cuda.launches[-1].data[-128:] == maps.take.pack(made)


@pytest.mark.parametrize(
    ("like", "box", "options", "rule"),
    [
        (shaped(()), (), {}, "1 to 5 axes, but has 0"),
        (shaped((1,) * 6), (1,) * 6, {}, "1 to 5 axes, but has 6"),
        (shaped((0, 4)), (1, 4), {}, "no axis may be empty"),
        (shaped((2**31 + 1,)), 4, {}, r"at most 2\*\*31"),
        (shaped((4,), "complex128"), 4, {}, "1, 2, 4 or 8 bytes"),
        (shaped((8, 8)).T, (4, 4), {}, "last axis must be contiguous"),
        (shaped((8, 6)), (4, 4), {}, r"axis 0 of shape \(8, 6\) has 24"),
        (shaped((8, 8))[::-1], (4, 4), {}, "has -32"),
        (shaped((8, 8)), 4, {}, "box must have the array's 2 axes"),
        (shaped((8, 8)), (257, 4), {}, "box must be 1 to 256"),
        (shaped((8, 8)), (4, 2), {}, "multiple of 16 bytes, but 2 of float32 are 8"),
        (shaped((8, 8)), (4, 4), {"steps": (9, 1)}, "steps must be 1 to 8"),
        (shaped((8, 8)), (4, 4), {"steps": (1, 2)}, "last of steps must be 1"),
        (shaped((8, 8)), (4, 4), {"swizzle": 16}, "None, 32, 64 or 128"),
        (shaped((8, 8)), (4, 16), {"swizzle": 32}, "at most the swizzle's 32 bytes"),
        (shaped((8, 8)), (4, 4), {"l2_promotion": 1}, "None, 64, 128 or 256"),
        (shaped((8,), "int32"), 4, {"nan_fill": True}, "nan_fill needs floats"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_broken_rule_is_named(cuda, libraries, like, box, options, rule):
    with pytest.raises(ValueError, match=rule):
        cudagen.tensor_map(CupyArray(like), box, **options)


def test_an_array_is_no_map(maps, tensor):
    with pytest.raises(TypeError, match=r"pass cudagen\.tensor_map"):
        maps.take.pack(tensor(4))


def test_arrays_that_have_no_map(tensor):
    for kind, message, array in [
        (ValueError, "address must be a multiple of 16", tensor(8, offset=4)),
        (ValueError, "autograd is tracking", tensor(8, read_only=True)),
        (TypeError, "host memory", np.zeros(8)),
        (TypeError, "a list", [1]),
        (cudagen.CudaError, "needs compute capability 9.0", tensor(8, device=2)),
    ]:
        with pytest.raises(kind, match=message):
            cudagen.tensor_map(array, 4, written=True)


@paths
def test_a_contract_makes_maps_of_inputs_and_outputs(
    maps, cuda, kind, array, libraries, extension
):
    libraries["torch"] = libraries["cupy"] = 7
    for rows, offset in (20, 0), (20, 64), (33, 128):
        x = array(2, rows, 48, offset=offset)
        assert maps.copy(x).shape == (2, rows, 48)
        tables = [48, rows, 2], [192, 192 * rows], [32, 8, 1], [1, 1, 1]
        assert sent(cuda) == ("FLOAT32", x.address, *tables, 0, 3, 3, 0)
        assert sent(cuda, 1) == ("FLOAT32", address_on(0, FRESH), *tables, 0, 3, 0, 0)
        assert cuda.launches[-1].stream == 7
    assert cuda.launches[-1].native
    with pytest.raises(ValueError, match=r"copy: in the tensor map of x, .*address"):
        maps.copy(array(2, 20, 48, offset=4))
    with pytest.raises(ValueError, match=r"map of x, each stride.* has 200"):
        maps.copy(array(2, 20, 50))
    with pytest.raises(TypeError, match="x is int32, but must be float32"):
        maps.copy(array(2, 20, 48, dtype="int32"))
    assert maps.copy(array(2, 0, 48)).shape == (2, 0, 48) and len(cuda.launches) == 3
    maps.copy(kind(shaped((2, 48, 20)).transpose(0, 2, 1)))
    assert sent(cuda)[1:4] == (address_on(0, FRESH), [48, 20, 2], [192, 3840])


def test_a_written_input_and_an_absent_one(maps, cuda, tensor):
    x = tensor(64, dtype="uint8")
    maps.change(x)
    assert (sent(cuda)[0], x.version) == ("UINT8", 1)
    assert cuda.launches[-1].data[-128:] == bytes(128)
    with pytest.raises(ValueError, match="x is written, so it must be contiguous"):
        maps.change(Tensor(shaped((64,))[::2]))
    with pytest.raises(ValueError, match="no axis may be empty"):
        maps.change(tensor(0))
    with pytest.raises(ValueError, match="copy them to one device"):
        maps.change(x, tensor(64, device=1))


def test_mistakes_in_a_contracts_map(tree):
    cases = {
        "map = tensor_map(x)": "write it as `@let name = tensor_map(",
        "map = tensor_map(x, 4) if n else None": "write it as `@let name = tensor_map(",
        "map = tensor_map(x, 4, swizle=32)": "no option swizle; did you mean swizzle?",
        "map = tensor_map(x, 4, written=n)": "True or False",
        "map = tensor_map(n, 4)": "only an array of @call or @scratch has a `tensor_map`",
        "map = tensor_map(x, (x, 4))": "`x` is an array, but must be a number",
        "count = tensor_map(x, 4)": "count is a tensor map, but the kernel takes `int count`",
    }
    source = "#include <cuda.h>\n" + "".join(
        f"/// @call x[n]\n/// @let {line}\n/// @threads n\n"
        f"__global__ void k{i}({'int count' if 'count' in line else 'CUtensorMap map'}) {{}}\n"
        for i, line in enumerate(cases)
    )
    source += """/// @call const x[n]
    /// @let map = tensor_map(x, 4, written=True)
    /// @threads n
    __global__ void writes(CUtensorMap map) {}"""
    said = tree.write({"bad.cu": source}).run("--compiler", "nvrtc").text
    assert "x is const, but its tensor map says `written`" in said
    assert [each for each in cases.values() if each not in said] == [], said


@pytest.mark.gpu
def test_on_a_gpu(maps, hopper, torch):
    for shape in (3, 100, 72), (1, 1, 4), (2, 300, 1000), (2, 300, 1000):
        x = torch.randn(shape, device="cuda")
        assert maps.copy(x).equal(x) and maps.copy(x.mT.contiguous().mT).equal(x)
    part, y, side = x[:, ::3, 8:40], torch.zeros(2, 100, 32).cuda(), torch.cuda.Stream()
    made = [cudagen.tensor_map(each, (1, 8, 32), 128) for each in (part, y)]
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(100_000_000)
        x.add_(1)
        maps.copy[(1, 13, 2), 1](maps.Maps(from_=made[0], to=made[1]))
        assert y.equal(part)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = maps.copy(x)
    x.add_(1)
    graph.replay()
    assert y.equal(x)
    assert torch.compile(lambda x: maps.copy(x + 1), fullgraph=True)(x).equal(x + 1)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_with_other_libraries_on_a_gpu(maps, hopper, library):
    x = (
        pytest.importorskip(library)
        .arange(2 * 20 * 48, dtype="float32")
        .reshape(2, 20, 48)
    )
    assert all((maps.copy(x + i) == x + i).all() for i in range(3))
    if library == "jax.numpy":
        jitted = pytest.importorskip("jax").jit(lambda x: maps.copy(x + 1) * 2)
        assert (jitted(x) == 2 * x + 2).all()
