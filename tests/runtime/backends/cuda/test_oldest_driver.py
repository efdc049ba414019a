"""Every function that the runtime calls is one that a driver for CUDA 12.0 has.

The bindings choose a version of each function by themselves. A stand-in for libcuda
shows which they ask for.
"""

import re
import subprocess
from collections import defaultdict

from support.trees import REPOSITORY

LIBCUDA = r"""
#include <stdio.h>
int cuInit(unsigned flags) { return 0; }
int cuGetProcAddress_v2(const char* name, void** to, int version, long flags, int* found) {
  printf("%s %d\n", name, version);
  *to = cuInit;
  return 0;
}
"""
# Each is called only after the driver has said that it is for 12.4 or later.
LATER = {
    "cuStreamGetGreenCtx",
    "cuGreenCtxGetDevResource",
    "cuFuncGetName",
    "cuFuncGetParamInfo",
    "cuFuncLoad",
    "cuModuleEnumerateFunctions",
    "cuModuleGetFunctionCount",
}


def test_the_bindings_ask_for_nothing_newer(tree):
    build = "cc", "-shared", "-fPIC", "-xc", "-", "-o", tree.root / "libcuda.so.1"
    subprocess.run([*build, "-Wl,-soname,libcuda.so.1"], input=LIBCUDA, text=True)
    program = "from cuda.bindings import driver; driver.cuInit(0)"
    asked = tree.python("-c", program, LD_PRELOAD=str(tree.root / "libcuda.so.1")).text
    versions = defaultdict(list)
    for name, version in re.findall(r"(?m)^(cu\w+) (\d+)$", asked):
        versions[name].append(int(version))
    source = "".join(p.read_text() for p in REPOSITORY.glob("cudagen/runtime/**/*.py"))
    called = set(re.findall(r"\.(cu[A-Z]\w+)", source))
    assert len(called) > 25
    assert {name for name in called if min(versions[name]) > 12000} == LATER
