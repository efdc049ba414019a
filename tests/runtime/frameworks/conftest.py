"""Each test runs on a GPU, or else with the frameworks' CPU builds in the emulator.

Only a GPU's launch takes some paths: the C extension's plans, and its handler and the
callback for XLA. With no GPU, the tests of those run on `host_gpu`'s fake driver, which
is told that CPU arrays are its own. A test gets that driver

- instead of the emulator, if it asks for the fixture `driver`;
- as well as the emulator, if it asks for `way` or is marked `plans`.
"""

import ctypes
from contextlib import contextmanager

import pytest
from support import fake_arrays, fake_driver, host_gpu
from support.library import HAS_GPU, gpu_or_emulator

import cudagen
from cudagen.runtime import native
from cudagen.runtime.arrays.array import DEVICE
from cudagen.runtime.arrays.readers import library_of


def pytest_generate_tests(metafunc):
    """Choose the engines that run a test's kernels, and the ways for XLA to start them."""
    names = metafunc.fixturenames
    if "engine" not in names:
        return
    if HAS_GPU:
        engines = ["gpu"]
    elif "driver" in names:
        engines = ["fake"]
    elif "way" in names or metafunc.definition.get_closest_marker("plans"):
        engines = ["emulator", "fake"]
    else:
        engines = ["emulator"]
    if "way" not in names:
        cases = [pytest.param(each, marks=gpu_or_emulator) for each in engines]
        metafunc.parametrize("engine", cases, indirect=True)
        return
    cases = [
        pytest.param(each, way, marks=gpu_or_emulator)
        for each in engines
        for way in (["callback"] if each == "emulator" else ["extension", "callback"])
    ]
    metafunc.parametrize(["engine", "way"], cases, indirect=True)


@pytest.fixture
def engine(request):
    """Start what runs the kernels, and return its name: gpu, emulator or fake."""
    if request.param == "emulator":
        with cudagen.emulate():
            yield request.param
        return
    if request.param == "fake":
        request.getfixturevalue("fake_gpu")
    yield request.param


@pytest.fixture
def fake_gpu():
    fake = host_gpu.install()
    yield fake
    fake_driver.uninstall()
    assert not fake.fault


@pytest.fixture
def driver(request, engine):
    """Return the fake driver, for a test that reads its records or makes it fail."""
    if engine == "gpu":
        pytest.skip("needs the fake driver, which cannot serve a framework on a GPU")
    return request.getfixturevalue("fake_gpu")


@pytest.fixture
def device(engine):
    return "cuda" if engine == "gpu" else "cpu"


@pytest.fixture
def environment(engine):
    """Return the variables with which a child process runs kernels as this one does."""
    return {"CUDAGEN_EMULATE": "1"} if engine == "emulator" else {}


@pytest.fixture
def built(build, device):
    return build("gradients", "--no-cubin", arch="80")


@pytest.fixture
def package(built):
    return built.load()


@pytest.fixture
def ops(package):
    return package.wiring


@pytest.fixture
def built_from(build, device):
    """Give a function that generates the module `a` of a source."""
    return lambda source: build({"a.cu": source}, "--no-cubin", arch="80")


@pytest.fixture
def compiled(torch, device):
    """Inductor's C++ for the CPU is slow to build, so there a test must ask for it."""
    from torch._dynamo.testing import CompileCounterWithBackend

    def compiled(function, backend=None, **options):
        usual = "inductor" if device == "cuda" else "aot_eager"
        counter = CompileCounterWithBackend(backend or usual)
        options = {"fullgraph": True} | options
        result = torch.compile(function, backend=counter, **options)
        result.counter = counter
        return result

    return compiled


@pytest.fixture
def random(torch, device):
    def random(*shape, grad=False):
        return torch.randn(
            shape, dtype=torch.float64, device=device, requires_grad=grad
        )

    return random


@pytest.fixture
def double(torch):
    """An autograd function that computes `2 * x` with the axpy operator it is given."""

    def doubled(operator, x):
        operator(len(x), 2.0, x.contiguous(), y := torch.zeros_like(x))
        return y

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, operator, x):
            ctx.operator = operator
            return doubled(operator, x)

        @staticmethod
        def backward(ctx, dy):
            return None, doubled(ctx.operator, dy)

    return Double


@pytest.fixture
def launched():
    @contextmanager
    def launched():
        names = []
        with cudagen.profile() as timings:
            yield names
        names += sorted(title.partition(".")[2] for title in timings)

    return launched


@pytest.fixture
def torch(monkeypatch, engine):
    torch = pytest.importorskip("torch")
    if engine == "fake":
        pretend_on_gpu(torch, monkeypatch)
    torch._dynamo.reset()
    torch.manual_seed(0)
    yield torch
    fake_arrays.forget()


def pretend_on_gpu(torch, monkeypatch):
    adapter = library_of(torch.Tensor)
    read = adapter.read

    def read_as_on_gpu(tensor):
        array = read(tensor)
        array.memory, array.device, array.lease = DEVICE, 0, None
        return array

    monkeypatch.setattr(adapter, "read", read_as_on_gpu)
    monkeypatch.setattr(adapter, "raw_stream", None)
    if not native.extension:  # Plans in Python ask this, and so can be misled too.
        monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0)
    fake_arrays.forget()


@pytest.fixture
def jax(monkeypatch, engine):
    jax = pytest.importorskip("jax")
    if engine == "fake":
        if not native.extension:
            pytest.skip("XLA's callbacks have a stream only on a GPU")
        targets = "cudagen.runtime.frameworks.jax.targets"
        monkeypatch.setattr(f"{targets}.devices", lambda title: [0])
        monkeypatch.setattr(
            native.extension, "xla_handler", jax.ffi.pycapsule(_with_a_stream)
        )
    with jax.enable_x64(True):
        yield jax


# XLA's call frame and its table of functions, as words.
_FRAME_WORDS, _API, _API_WORDS, _GET_STREAM = 21, 2, 11, 10
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
_REAL = native.extension and native.extension.xla_handler
_default_stream = _FUNCTION(lambda arguments: None)


@_FUNCTION
def _with_a_stream(address):
    """The extension's handler, in an XLA whose CPU has a default stream."""
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    handler = _FUNCTION(
        pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(_REAL, None)
    )
    frame = _words(address, _FRAME_WORDS)
    if frame[_API]:
        api = _words(frame[_API], _API_WORDS)
        api[_GET_STREAM] = ctypes.cast(_default_stream, ctypes.c_void_p)
        frame[_API] = ctypes.addressof(api)
    return handler(ctypes.addressof(frame))


def _words(address, count):
    words = ctypes.c_void_p * count
    return words.from_buffer_copy(words.from_address(address))
