"""Each test runs on a GPU, or else with the frameworks' CPU builds and the fake driver."""

import ctypes
from contextlib import contextmanager
from functools import cache

import pytest
from support import fake_arrays, host_kernels
from support.trees import CASES

import cudagen
from cudagen.generator.project.targets import installed_gpus
from cudagen.runtime import native
from cudagen.runtime.arrays.array import DEVICE
from cudagen.runtime.arrays.readers import library_of

HAS_GPU = bool(installed_gpus())


@pytest.fixture(scope="session")
def execute(tmp_path_factory):
    source = "".join(path.read_text() for path in CASES.glob("gradients/*.cu"))
    library = host_kernels.compiled(source, tmp_path_factory.mktemp("host"))
    return host_kernels.loaded(library)


@pytest.fixture(
    params=[pytest.param("cuda", marks=pytest.mark.gpu) if HAS_GPU else "cpu"]
)
def device(request):
    if request.param == "cpu":
        request.getfixturevalue("cuda").execute = request.getfixturevalue("execute")
    return request.param


@pytest.fixture
def built(build, device):
    return build("gradients", "--no-cubin", arch="80")


@pytest.fixture
def package(built):
    return built.load()


@pytest.fixture
def ops(package):
    return package.wiring


@pytest.fixture(scope="session")
def host_library(tmp_path_factory):
    @cache
    def host_library(source, instances):
        return host_kernels.compiled(source, tmp_path_factory.mktemp("host"), instances)

    return host_library


@pytest.fixture
def running(request, device, host_library):
    """Give a function that lets a source's kernels run, also where there is no GPU."""

    def running(source, *instances):
        if device == "cpu":
            cuda, library = request.getfixturevalue("cuda"), host_library(
                source, instances
            )
            cuda.execute = host_kernels.loaded(library)
            host_kernels.share_variables(cuda, library)

    return running


@pytest.fixture
def built_from(build, running):
    """Give a function that generates the module `a` of a source, and lets it run."""

    def built_from(source, *instances):
        running(source, *instances)
        return build({"a.cu": source}, "--no-cubin", arch="80")

    return built_from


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
def launched():
    @contextmanager
    def launched():
        names = []
        with cudagen.profile() as timings:
            yield names
        names += sorted(title.partition(".")[2] for title in timings)

    return launched


@pytest.fixture
def torch(monkeypatch, device):
    torch = pytest.importorskip("torch")
    if device == "cpu":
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
    fake_arrays.forget()


@pytest.fixture
def jax(monkeypatch, device):
    jax = pytest.importorskip("jax")
    if device == "cpu":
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
