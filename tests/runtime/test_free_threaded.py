"""On a Python that has no GIL. `make test-free-threaded` installs one."""

import os
import struct
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.paths import paths
from support.shell import Shell
from support.trees import REPOSITORY

pytestmark = pytest.mark.skipif(
    not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a Python with no GIL"
)

IMPORTS = """
import importlib, pkgutil, sys
import cudagen.runtime
from cudagen.kernels import blas
from cudagen.runtime.backends.cuda import driver
from cudagen.runtime import native
for _, name, _ in pkgutil.walk_packages(cudagen.runtime.__path__, "cudagen.runtime."):
    if not any(part in name for part in ("bundling", "jax", "torch", "wgpu")):
        importlib.import_module(name)
blas.saxpy.pack(1, 2.0, None, None), driver.bindings()
print(bool(native.extension), sys._is_gil_enabled())
"""


def test_no_import_turns_the_gil_on(tmp_path):
    assert "PYTHON_GIL" not in os.environ
    assert Shell()(tmp_path, sys.executable, "-c", IMPORTS) == "True False\n"


@paths
def test_threads_that_share_a_kernel_keep_their_own_arguments(
    extension, tree, cuda, tensor
):
    tree.output = REPOSITORY / "generated"
    package, threads, rounds = tree.load(), 4, 500
    arrays = [(tensor(8), tensor(8)) for _ in range(threads)]
    ready = threading.Barrier(threads)

    def work(index):
        ready.wait()  # They race to import, load and plan too.
        for _ in range(rounds):
            package.blas.saxpy[1, 32](8, float(index), *arrays[index])
            package.blas.saxpy(float(index), *arrays[index])

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, range(threads)))
    packed = [
        struct.pack("ifQQ", 8, index, x.address, y.address)
        for index, (x, y) in enumerate(arrays)
    ]
    assert sorted(each.data for each in cuda.launches) == sorted(packed * 2 * rounds)
    assert not sys._is_gil_enabled()
