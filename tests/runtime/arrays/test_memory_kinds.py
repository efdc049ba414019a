"""Records, narrow floats, textures, and memory that is not plainly on one device."""

import struct
import weakref

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver, runtime
from support.fake_arrays import CupyArray, DLPack, Interface, Tensor, address_on
from support.fake_driver import CONTEXT, MAPPED
from support.paths import paths
from support.trees import IS_WINDOWS
from support.waiting import wait_for

import cudagen

SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp8.h>
union Either { int i; double d; };
struct Packet { int size; float data[0]; };
typedef cudaTextureObject_t Texture;
struct Scene { Texture sky; };
#define TAKE(name, ...) extern "C" __global__ void name(__VA_ARGS__ v) {}
TAKE(either, Either*) TAKE(packet, Packet*) TAKE(pairs, __nv_fp8x2_e5m2*)
TAKE(bits, __nv_bfloat162_raw*) TAKE(scene, Scene) TAKE(count, unsigned long long)
TAKE(surface, cudaSurfaceObject_t)
"""
HERE = struct.pack("Q", address_on(0))


@pytest.fixture
def module(build):
    source = SOURCE.replace("data[0]", "data[2]") if IS_WINDOWS else SOURCE
    return build({"a.cu": source}).load().a


@pytest.mark.parametrize("make", [Interface, CupyArray])
def test_records_must_be_as_large_as_the_struct(values, module, libraries, make):
    twelve = make("i4,f4,f4")
    with pytest.raises(TypeError, match=r"12-byte records; it points to 8 bytes"):
        values.weigh.pack(twelve, None)
    with pytest.raises(TypeError, match="12-byte records"):
        module.either.pack(twelve)
    for fitting in make("i4,f4"), make("float32"), make("V1"), cudagen.raw(twelve):
        assert values.weigh.pack(fitting, None)[:8] == HERE
    assert module.packet.pack(twelve) == HERE


@pytest.mark.parametrize("make", [Interface, CupyArray])
def test_packed_narrow_floats_take_their_dtype_or_integers(
    values, module, libraries, make
):
    for dtype in "float8_e4m3fn", "uint8", "int32":
        assert values.widen.pack(make(dtype), None, None)[:8] == HERE
    for dtype in "float32", "float8_e5m2":
        with pytest.raises(TypeError, match="convert it to float8_e4m3fn"):
            values.widen.pack(make(dtype), None, None)
    assert module.pairs.pack(make("float8_e5m2")) == HERE
    assert module.bits.pack(make("bfloat16")) == HERE
    with pytest.raises(TypeError, match="float16 array; convert it to bfloat16"):
        module.bits.pack(make("float16"))


def test_e5m2_by_its_typestr_alone(values):
    class Bare:
        __cuda_array_interface__ = Interface("float8_e5m2").__cuda_array_interface__

    assert np.dtype(ml_dtypes.float8_e5m2).str == "<f1"
    assert values.widen.pack(None, Bare(), None)[8:16] == HERE


class TextureObject:
    ptr = 7


def test_textures_and_surfaces(values, module):
    seven = struct.pack("Q", 7)
    handles = driver.CUtexObject(7), runtime.cudaTextureObject_t(7)
    for texture in TextureObject(), *handles, 7:
        assert values.sample.pack(texture, None)[:8] == seven
        assert module.scene.pack(module.Scene(sky=texture)) == seven
    assert module.surface.pack(driver.CUsurfObject(7)) == seven
    with pytest.raises(TypeError, match="a TextureObject; pass a surface object"):
        module.surface.pack(TextureObject())
    with pytest.raises(TypeError, match="a TextureObject; pass an integer"):
        module.count.pack(TextureObject())


def test_a_texture_lives_until_its_kernel_is_done(values, module, cuda):
    cuda.contexts.append(CONTEXT)
    module.scene[1, 1](module.Scene(sky=7))  # This makes a plan.
    cuda.idle.clear()
    textures = [TextureObject() for _ in range(3)]
    alive = weakref.WeakSet(textures)
    values.sample[1, 1](textures.pop(), None)
    values.sample[1, 1](textures.pop(), None)
    module.scene[1, 1](module.Scene(sky=textures.pop()))
    assert len(alive) == 3
    cuda.idle.set()
    wait_for(lambda: not alive)


def test_pinned_memory_suits_any_device(typed, cuda):
    host = np.zeros(8, "float32")
    with pytest.raises(TypeError, match="host memory; copy it to the GPU, pin it"):
        typed.saxpy[1, 1](1, 1, host, DLPack(device=1))
    cuda.pinned.add(host.ctypes.data)
    typed.saxpy[1, 1](1, 1, host, DLPack(device=1))
    (launched,) = cuda.launches
    assert launched.device == 1
    assert launched.data[8:16] == struct.pack("Q", host.ctypes.data + MAPPED)
    with pytest.raises(TypeError, match="an int32 array"):
        typed.saxpy[1, 1](1, 1, host.view("int32"), None)


def test_a_dlpack_element_of_several_lanes_is_not_a_number(typed, cuda):
    class Vectors(DLPack):
        def describe(self, tensor):
            super().describe(tensor)
            tensor.lanes = 4

    with pytest.raises(TypeError, match="lanes = 4"):
        typed.saxpy[1, 1](1, 1, Vectors(), None)


def test_managed_memory_is_not_on_the_device_that_dlpack_names(typed, cuda):
    managed = DLPack()
    managed.place, managed.address = 13, address_on(1)
    typed.saxpy[1, 1](1, 1, managed, None)
    for ordinal in 0, 1:
        typed.saxpy[1, 1](1, 1, managed, DLPack(device=ordinal))
    assert [launched.device for launched in cuda.launches] == [1, 0, 1]


@pytest.mark.parametrize("error", [TypeError, BufferError, RuntimeError, ValueError])
def test_a_producer_that_refuses_a_stream_keeps_its_flags(kinds, error):
    class Streamless(DLPack):
        def __dlpack__(self, *, stream=None, max_version=None):
            if stream is not None:
                raise error("only stream=None")
            assert max_version
            return super().__dlpack__(stream=None, max_version=max_version)

    assert kinds.to_f32.pack(Streamless()) == HERE
    with pytest.raises(ValueError, match="read-only"):
        kinds.to_f32.pack(Streamless(read_only=True))


def test_a_producer_that_takes_no_arguments(kinds):
    class Bare(DLPack):
        def __dlpack__(self):
            return super().__dlpack__(stream=None, max_version=None)

    assert kinds.to_f32.pack(Bare()) == HERE


def test_a_copy_can_be_read_but_not_written(kinds, cuda):
    copying = DLPack()
    copying.flags = 2
    kinds.to_const[1, 1](copying)
    with pytest.raises(ValueError, match="a copy, which its library made for DLPack"):
        kinds.to_f32[1, 1](copying)
    with pytest.raises(ValueError, match="freed as pack returns"):
        kinds.to_const.pack(copying)
    assert len(cuda.launches) == 1


@paths
def test_a_view_of_no_memory_is_refused_by_a_plan_too(
    extension, kinds, cuda, libraries
):
    cuda.contexts.append(CONTEXT)
    view = Tensor()
    for _ in range(2):
        kinds.to_const[1, 1](view)
    assert cuda.launches[-1].native
    view.has_memory = False
    with pytest.raises(TypeError, match="no memory of its own"):
        kinds.to_const[1, 1](view)


@paths
def test_a_nested_tensor_is_refused_by_a_plan_too(
    extension, kinds, cuda, libraries, monkeypatch
):
    monkeypatch.delattr(Tensor, "__dlpack_c_exchange_api__")  # torch's own refuses it.
    cuda.contexts.append(CONTEXT)
    tensor = Tensor()
    for _ in range(2):
        kinds.to_const[1, 1](tensor)
    assert cuda.launches[-1].native
    tensor.is_nested = True
    with pytest.raises(TypeError, match="no memory of its own"):
        kinds.to_const[1, 1](tensor)


@pytest.mark.parametrize("length", [1, 8])
def test_a_negated_view_is_refused_by_a_plan_too(kinds, cuda, libraries, length):
    cuda.contexts.append(CONTEXT)
    view = Tensor(np.zeros(length, "float32"))
    kinds.to_const[1, 1](view)
    view.negated = True
    with pytest.raises(ValueError, match=r"negated .* call \.resolve_conj"):
        kinds.to_const[1, 1](view)


def test_a_jax_tracer_is_named(kinds):
    tracer = type("Tracer", (), {"__module__": "jax._src.core", "__dlpack__": None})
    for kernel in kinds.to_f32, kinds.f32, kinds.i32, kinds.vec:
        with pytest.raises(TypeError, match=r"a JAX tracer.*outside jax\.jit"):
            kernel.pack(type("JitTracer", (tracer,), {})())
