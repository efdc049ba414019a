"""Functions in JAX: eagerly, and within its transforms."""

import ctypes
import struct
from functools import cache

import numpy as np
import pytest
from support.fake_driver import Status
from support.paths import needs_extension

from cudagen.runtime import native

pytest_plugins = ["support.in_jax"]

_HANDLER = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)


def test_a_norm_under_every_transform(package, jax, normal, way, assert_close):
    jnp, x, weight = jax.numpy, normal(4, 3, 5), normal(5)

    def plain(x, weight):
        return x * weight / jnp.sqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)

    def results(f):
        def loss(x, weight):
            return jnp.sin(f(x, weight)).sum()

        def scanned(weight):
            return jax.lax.scan(lambda w, x: (f(x, w)[0], None), weight, x)[0].sum()

        return (
            f(x, weight),
            jax.jit(f)(x.swapaxes(0, 1), weight),
            jax.grad(loss, (0, 1))(x, weight),
            jax.jit(jax.value_and_grad(jax.checkpoint(loss), 1))(x, weight),
            jax.vmap(f, (1, None))(x, weight),
            jax.jit(jax.vmap(jax.grad(loss, 1), (0, None)))(x, weight),
            jax.grad(scanned)(weight),
        )

    assert_close(results(package.layers.norm), results(plain))


def test_only_the_needed_backward_kernels_are_traced(package, jax, normal):
    slope = jax.grad(lambda x, weight: package.layers.norm(x, weight).sum())
    text = str(jax.make_jaxpr(slope)(normal(3, 5), normal(5)))
    assert "norm_dx" in text and "norm_dweight" not in text


def test_several_outputs_fills_and_defaults(ops, jax, normal, way, assert_close):
    x, bias = normal(2, 3), normal(2, 3)
    for _ in range(2):
        assert_close(ops.step(x, bias), (x / 2 + bias, x.sum(), 2 * x, x > 0))
    assert_close(ops.step(x[:0]), (x[:0], x[:0].sum(), x[:0], x[:0] > 0))
    assert_close(jax.vmap(ops.mean)(x), x.mean(1))
    for options, used, slope in (
        ({}, [0], 0.5),
        ({}, [1], 1.0),
        ({"dt": 3}, [0, 1], 4.0),
    ):

        def loss(x, options=options, used=used):
            outputs = ops.step(x, bias, **options)
            return sum(outputs[index].sum() for index in used)

        assert_close(jax.jit(jax.grad(loss))(x), np.full((2, 3), slope))
    assert_close(jax.grad(ops.mean)(x), np.full((2, 3), 1 / 6))


def test_second_derivatives(ops, package, jax, normal, assert_close):
    x = normal()
    assert_close(jax.grad(jax.grad(ops.cube))(x), 6 * x)
    with pytest.raises(NotImplementedError, match=r"cube_again: .*@backward"):
        jax.grad(jax.grad(jax.grad(ops.cube)))(x)


def test_a_gradient_that_no_kernel_gives_raises(ops, jax, normal, assert_close):
    x = normal(4)
    for loss, message in [
        (lambda x: ops.halve(x).sum(), "gradient of x"),
        (lambda x: ops.step(x, x)[0].sum(), "gradient of bias"),
        (lambda x: ops.step(x)[2].sum(), "twice was used"),
    ]:
        with pytest.raises(NotImplementedError, match=f"{message}.*@backward"):
            jax.grad(loss)(x)
    slope = jax.grad(lambda x: (x * ops.halve(jax.lax.stop_gradient(x))).sum())
    assert_close(slope(x), x / 2)


def test_structs(ops, jax, normal, way, assert_close):
    x, index = normal(3), jax.numpy.asarray([4, 0], "int32")
    line = ops.Line(by=np.array([2, 3]), mode=ops.Mode.Multiply)
    assert_close(jax.grad(lambda x: ops.apply(x, line).sum())(x), np.full(3, 3.0))
    line.by = 2, 5
    assert_close(ops.apply(x, line), 5 * x)
    found = jax.jit(lambda x: ops.look_up(index, ops.Table(size=3, values=x)))(x)
    assert_close(found, x[index % 3])


def test_an_output_is_passed_as_its_shape(ops, jax, assert_close):
    wanted = jax.ShapeDtypeStruct((3,), "int32")
    assert_close(ops.count(7, y=wanted), np.arange(7, 10, dtype="int32"))
    with pytest.raises(TypeError, match=r"cannot change.*jax.ShapeDtypeStruct"):
        ops.count(7, y=jax.numpy.zeros(3, "int32"))


def test_what_is_refused_while_tracing(package, ops, jax, normal):
    x = normal(3)
    for call, error, message in [
        (lambda x: package.layers.norm(x, x[1:]), ValueError, "but cols is 3"),
        (lambda x: ops.repeat(x, 9), ValueError, "requires `times <= 8`"),
        (lambda x: ops.axpy(1.0, x, x), TypeError, "writes y.*make it an output"),
        (
            lambda x: ops.repeat(x, x.argmax()),
            TypeError,
            "times must be static",
        ),
        (
            lambda x: ops.step(x, dt=x[0]),
            TypeError,
            r"as an array.*`const double\* dt`",
        ),
        (
            lambda x: ops.apply(x, ops.Line(by=(x[0], 1), mode=0)),
            TypeError,
            "within a struct or tuple must be static",
        ),
        (
            jax.grad(lambda x: jax.grad(lambda x: ops.square(x).sum())(x).sum()),
            NotImplementedError,
            "slope was used.*scratch",
        ),
        (lambda x: ops.step(x, np.ones(3)), TypeError, "bias is an array of numpy"),
        (lambda x: ops.cube(x.astype("float32")), TypeError, "got a float32 array"),
    ]:
        with pytest.raises(error, match=message):
            jax.eval_shape(call, x)


@needs_extension
def test_a_module_runs_its_own_copy_of_a_kernel(built, jax, normal, driver):
    one, other = (built.load(name).wiring for name in ("one_copy", "other_copy"))
    for ops in one, other, one:
        ops.cube(normal(3)).block_until_ready()
    first, second, third = (each.image for each in driver.launches)
    assert third is first and first is not second


def test_an_output_is_never_narrowed(build, jax):
    source = "/// @call x[n] -> y[n]\n/// @threads n\n__global__ void k(const float* x, double* y) {}"
    k = build({"a.cu": source}, "--no-cubin").load().a.k
    with jax.enable_x64(False), pytest.raises(TypeError, match=r"y is float64.*x64"):
        k(jax.numpy.ones(4))


@needs_extension
def test_a_launch_that_fails_is_an_error(ops, jax, normal, driver):
    driver.failures["cuLaunchKernel"] = Status.CUDA_ERROR_INVALID_VALUE
    message = "wiring.cube: its launch failed with CUDA_ERROR_INVALID_VALUE"
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        ops.cube(normal(3)).block_until_ready()


def test_vjp_and_jacrev(ops, jax, normal, assert_close, way):
    x, cotangent = normal(3), normal(3)
    y, pull_back = jax.vjp(ops.cube, x)
    assert_close((y, *pull_back(cotangent)), (x**3, 3 * x**2 * cotangent))
    assert_close(jax.jacrev(ops.cube)(x), np.diag(3 * x**2))
    twice = jax.jit(jax.jacrev(jax.jacrev(lambda x: ops.cube(x).sum())))
    assert_close(twice(x), np.diag(6 * x))


def test_forward_mode_raises(ops, jax, normal):
    for transformed in (
        lambda x: jax.jvp(ops.cube, (x,), (x,)),
        jax.jacfwd(ops.cube),
        jax.hessian(lambda x: ops.cube(x).sum()),
    ):
        with pytest.raises(TypeError, match="can't apply forward-mode autodiff"):
            transformed(normal(3))


def test_cond(ops, jax, normal, assert_close, way):
    def f(x, taken):
        return jax.lax.cond(taken, ops.cube, lambda x: ops.step(x)[0], x)

    x, both = normal(), jax.jit(jax.value_and_grad(f))
    assert_close(both(x, True), (x**3, 3 * x**2))
    assert_close(both(x, False), (x / 2, np.float64(0.5)))


def test_vmap_launches_for_each_item(ops, jax, normal, driver):
    launches = driver.launches
    for items in 3, 0:
        launches.clear()
        found = jax.vmap(ops.cube)(normal(items, 2)).block_until_ready()
        assert (found.shape, len(launches)) == ((items, 2), items)


def test_checkpoint_recomputes(ops, jax, normal, assert_close):
    def f(x):
        return ops.cube(ops.cube(x))

    def count_kept(f):
        return len(jax.tree.leaves(jax.vjp(f, x)[1]))

    x = normal()
    assert_close(jax.grad(jax.checkpoint(f))(x), 9 * x**8)
    assert count_kept(jax.checkpoint(f)) < count_kept(f)


def test_a_function_with_no_outputs_runs(ops, jax, normal, driver, way):
    jax.jit(lambda x: (ops.report(x), x + 1)[1])(normal(4))
    jax.effects_barrier()
    assert len(driver.launches) == 1


@pytest.mark.gpu
@needs_extension
def test_calls_join_a_command_buffer(ops, jax, normal, assert_close):
    options = {
        "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL",
        "xla_gpu_graph_min_graph_size": 1,
    }
    f = jax.jit(lambda x: ops.cube(ops.halve(x + 1)) * 2, compiler_options=options)
    for x in [normal(5) for _ in range(4)]:  # A replay must follow the new buffers.
        assert_close(f(x), (x + 1) ** 3 / 4)


@needs_extension
def test_the_handler_tells_xla_that_it_may_join_a_command_buffer():
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    read = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))
    metadata = (ctypes.c_uint32 * 12)()
    extension = (ctypes.c_uint64 * 4)(32, 1, 0, ctypes.addressof(metadata))
    frame = (ctypes.c_uint64 * 21)(168, ctypes.addressof(extension))
    assert not _HANDLER(read(native.extension.xla_handler, None))(frame)
    assert metadata[6:9] == [0, 1, 1]  # the major and minor version, and the traits


def test_shapes_alone(ops, jax, normal):
    found = jax.eval_shape(
        lambda x: ops.repeat(x, 2), jax.ShapeDtypeStruct((3,), float)
    )
    assert (found.shape, found.dtype) == ((6,), "float64")


def test_a_program_cannot_be_saved(ops, jax, normal, way):
    with pytest.raises((ValueError, NotImplementedError), match=r"[Ss]erializ"):
        jax.export.export(jax.jit(ops.cube))(normal(3))


def test_each_value_of_a_scalar_is_compiled(ops, jax, assert_close):
    x = jax.numpy.ones(2)
    scaled = jax.jit(lambda x, dt: ops.step(x, dt=dt)[0], static_argnames="dt")
    for dt in 2.0, 3.0, 2.0:
        assert_close(scaled(x, dt), x * dt)
    minus_zero = -0.0 * x
    found = [ops.step(x, minus_zero, dt=dt)[0] for dt in (0.0, -0.0)]
    assert [np.signbit(each).all() for each in found] == [False, True]


def test_an_old_jax_is_refused(ops, jax, normal, monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (0, 6, 2))
    with pytest.raises(RuntimeError, match=r"cube: .*needs JAX 0.8.3 or later.*pip"):
        ops.cube(normal(3))


@_HANDLER
def _of_another_version(frame):
    """Answer XLA's request for metadata with a version that it does not have."""
    extension = ctypes.c_void_p.from_address(frame + 8).value
    metadata = ctypes.c_void_p.from_address(extension + 24).value
    ctypes.memmove(metadata + 8, struct.pack("<QQii", 24, 0, 99, 0), 24)


@needs_extension
@pytest.mark.plans
def test_a_refused_handler_falls_back_to_the_callback(
    ops, jax, normal, assert_close, callback_has_a_stream, monkeypatch
):
    from cudagen.runtime.frameworks.jax import targets

    refused = jax.ffi.pycapsule(_of_another_version)
    monkeypatch.setattr(native.extension, "xla_handler", refused)
    monkeypatch.setattr(targets, "NAMESPACE", "refused")
    monkeypatch.setattr(
        targets, "handler_name", cache(targets.handler_name.__wrapped__)
    )
    x = normal(3)
    assert "buffer_python" in jax.jit(ops.cube).lower(x).as_text()
    assert_close(ops.cube(x), x**3)


def test_importing_a_package_imports_no_framework(built):
    program = "import sys, generated.wiring; print({'jax', 'torch'} & {*sys.modules})"
    assert built.python("-c", program).text == "set()\n"
