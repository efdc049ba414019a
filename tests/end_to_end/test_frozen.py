"""Programs that PyInstaller froze, and packages in a zip."""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from support.shell import Shell
from support.trees import REPOSITORY, kernel

from cudagen.runtime import native

SOURCES = {"nn/a.cu": "/// @call y[n]\n/// @threads n\n" + kernel("k")}

PROGRAM = """
import ctypes, pickle
import cudagen, plain, alone
from cudagen.kernels import blas
from alone import cudagen as own

for package, runtime in (plain, cudagen), (alone, own):
    k = package.nn.a.k
    assert runtime.stdlib.kernel("a.k") is pickle.loads(pickle.dumps(k)) is k
    assert repr(pickle.loads(pickle.dumps(k[1, 32]))) == repr(k[1, 32])
    print(k.pack(runtime.raw(ctypes.c_void_p(8))).hex())
    try:
        k[1, 1](runtime.raw(ctypes.c_void_p(8)))
    except runtime.CudaError as error:
        print(error)
print(blas.saxpy.name, cudagen.__version__)
"""
TOOLS = """
try:
    cudagen.compile
except ImportError as error:
    print(error)
try:
    with cudagen.emulate():
        plain.nn.a.k[1, 1](None)
except cudagen.CudaError as error:
    print(error)
"""
EMULATING = """
import numpy as np
import cudagen.emulator, plain, alone, debug
from cudagen.kernels import blas

with cudagen.emulate():
    y = np.ones(2, "float32")
    blas.saxpy[1, 32](2, 2.0, np.ones(2, "float32"), y)
    print(y)
    for package in plain, alone, debug:
        try:
            package.nn.a.k[1, 1](None)
        except cudagen.KernelFault as fault:
            print(fault.line, "generate with --debug" in str(fault))
"""
SHADER = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(1) fn add() { y[0] += 2.0; }
"""
SHADING = """
import numpy as np
import cudagen.wgpu
from shaders import a

y = cudagen.wgpu.array(np.ones(1, "float32"))
a.add[1](y)
print(y.numpy())
"""
ON_GPU = """
import array, sys
from cuda.bindings import driver
from cudagen.kernels import blas, unary
from cudagen.runtime import native

class Floats:
    def __init__(self, values):
        self.host = array.array("f", values)
        self.address = driver.cuMemAlloc(4 * len(values))[1]
        driver.cuMemcpyHtoD(self.address, self.host, 4 * len(values))
        self.__cuda_array_interface__ = dict(
            shape=(len(values),), typestr="<f4", data=(int(self.address), False), version=3
        )

    def read(self):
        driver.cuMemcpyDtoH(self.host, self.address, 4 * len(self.host))
        return self.host.tolist()

driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
x, y, out = Floats([1, 2, 3]), Floats([10, 20, 30]), Floats([0, 0, 0])
blas.saxpy[1, 32](3, 2.0, x, y)
unary.square(y, out=out)
print(sys.frozen, bool(native.extension), out.read())
"""


def install_cudagen(site):
    """As its wheel lays it out: PyInstaller does not follow an editable install."""
    unused = shutil.ignore_patterns("__pycache__")
    shutil.copytree(REPOSITORY / "cudagen", site / "cudagen", ignore=unused)
    shutil.copytree(REPOSITORY / "generated", site / "cudagen/kernels", ignore=unused)


def freeze(site, program):
    """The executable, and the modules that it carries."""
    pytest.importorskip("PyInstaller")
    (site / "app.py").write_text(program)
    path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    work = site.parent / "work"
    work.mkdir()
    shell = Shell(PYTHONPATH=path, PYINSTALLER_CONFIG_DIR=str(work))
    shell(work, sys.executable, "-m", "PyInstaller", site / "app.py")
    _, listed = ast.literal_eval((work / "build/app/PYZ-00.toc").read_text("utf-8"))
    return shutil.which("app", path=work / "dist/app"), {name for name, *_ in listed}


@pytest.fixture(scope="module")
def site(build, tmp_path_factory):
    site = tmp_path_factory.mktemp("frozen") / "site"
    install_cudagen(site)
    for name, flags in ("plain", []), ("alone", ["--standalone"]):
        shutil.copytree(build(SOURCES, *flags).output, site / name)
    return site


@pytest.fixture(scope="module")
def frozen(site):
    return freeze(site, PROGRAM + TOOLS)


def assert_ran(text):
    packed, failure, *again, library = text.splitlines()[:5]
    assert [packed, failure] == again, text
    assert packed == "0800000000000000"
    # So the driver's bindings were there, with all that they import.
    assert "no NVIDIA driver" in failure or "No GPU is visible" in failure
    assert library.startswith("saxpy 0.")


def test_a_frozen_program_needs_no_hidden_imports(frozen, tmp_path):
    text = Shell(CUDA_VISIBLE_DEVICES="")(tmp_path, frozen[0])
    assert_ran(text)
    assert "cudagen.compile needs the generator, which a frozen program" in text
    assert "does not carry the emulator; add `import cudagen.emulator`" in text


def test_it_carries_all_of_the_runtime_and_none_of_the_generator(frozen, site):
    def modules(folder):
        paths = (path.relative_to(site) for path in (site / folder).rglob("*.py"))
        names = (".".join(path.with_suffix("").parts) for path in paths)
        return {name.removesuffix(".__init__") for name in names}

    program, carried = frozen
    left = (modules("cudagen/runtime") | modules("alone")) - carried
    assert [name for name in left if not re.search("wgpu|shaders|entry", name)] == []
    unwanted = "cudagen.emulator", "cudagen.generator", "cudagen.tools"
    unwanted += "black", "jinja2", "numpy", "wgpu"
    assert [name for name in carried if name.startswith(unwanted)] == []
    built, bundled = (
        {path.name for path in folder.rglob("_native.*") if path.suffix != ".c"}
        for folder in (site, Path(program).parent)
    )
    assert bundled and bundled <= built


def test_one_that_imports_the_emulator_can_emulate(build, tmp_path):
    site = tmp_path / "site"
    install_cudagen(site)
    source = {"nn/a.cu": "\n__global__ void k(float* y) { *y = 1; }"}
    packages = {"plain": [], "alone": ["--standalone"], "debug": ["--debug"]}
    for name, flags in packages.items():
        shutil.copytree(build(source, *flags).output, site / name)
    program, carried = freeze(site, EMULATING)
    assert "cudagen.generator" not in carried
    assert Shell()(tmp_path, program) == "[3. 3.]\nNone True\nNone True\n2 False\n"


@pytest.mark.wgpu
def test_one_with_a_shader_runs_it(build, tmp_path):
    site = tmp_path / "site"
    install_cudagen(site)
    shutil.copytree(build({"a.wgsl": SHADER}, "--wgsl").output, site / "shaders")
    program, _ = freeze(site, SHADING)
    assert "[3.]" in Shell()(tmp_path, program)


def test_packages_import_from_a_zip(site, tmp_path):
    archive = shutil.make_archive(tmp_path / "packages", "zip", site)
    program = f"{PROGRAM}assert all('.zip' in m.__file__ for m in (cudagen, own, blas))"
    path = os.pathsep.join([archive, os.environ.get("PYTHONPATH", "")])
    shell = Shell(PYTHONPATH=path, CUDA_VISIBLE_DEVICES="")
    assert_ran(shell(tmp_path, sys.executable, "-c", program))


@pytest.mark.gpu
def test_a_frozen_program_launches_a_library_kernel(tmp_path):
    install_cudagen(tmp_path / "site")
    program, carried = freeze(tmp_path / "site", ON_GPU)
    assert not {"torch", "cupy", "cudagen.generator"} & carried
    has_extension = bool(native.extension)
    assert (
        Shell()(tmp_path, program) == f"True {has_extension} [144.0, 576.0, 1296.0]\n"
    )
