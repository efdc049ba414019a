"""Runs simple kernels on the host, a thread at a time, behind the fake driver."""

import ctypes
import re
import subprocess

from .fake_driver import OK

_PRELUDE = """
#include <dlfcn.h>
#include <cmath>
#include <cstring>
#include <utility>
#define __global__
#define __device__
extern "C" { bool trapped; }
static void __trap() { trapped = true; }
struct Index { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
struct float2 { float x, y; };
static double rsqrt(double x) { return 1 / std::sqrt(x); }
template <class T> static void atomicAdd(T* to, T value) { *to += value; }
template <class T> static void atomicMin(T* to, T value) { *to = value < *to ? value : *to; }
template <class T> static T loaded(void* at) { T value; memcpy(&value, at, sizeof value); return value; }

template <class... A, size_t... I>
static void each_thread(void (*kernel)(A...), void** params, std::index_sequence<I...>) {
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) kernel(loaded<A>(params[I])...);
}

template <class... A>
static bool run_if_named(void (*kernel)(A...), const char* symbol, void** params) {
  Dl_info info;
  if (!dladdr((void*)kernel, &info) || strcmp(info.dli_sname, symbol)) return false;
  each_thread(kernel, params, std::index_sequence_for<A...>());
  return true;
}
"""


def compiled(source, folder, instances=()):
    """The path of a library for `loaded`. Kernels are one-dimensional.

    Of templates, only `instances` do anything.
    """
    names = [*re.findall(r"(?m)^__global__ void (\w+)", source), *instances]
    tries = " || ".join(f"run_if_named({name}, symbol, params)" for name in names)
    program = f"""{_PRELUDE}{source}
    extern "C" bool run(const char* symbol, unsigned grid, unsigned block, void** params) {{
      gridDim.x = grid, blockDim.x = block;
      return {tries};
    }}"""
    library = folder / "kernels.so"
    command = (
        "c++",
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-xc++",
        "-",
        "-ldl",
        "-o",
        library,
    )
    subprocess.run(command, input=program, text=True, check=True)
    return str(library)


def loaded(library):
    """A function for `FakeDriver.execute`."""
    run = ctypes.PyDLL(library).run  # It keeps the GIL, as its indices are global.

    def execute(symbol, grid, block, params):
        run(symbol.encode(), grid[0], block[0], ctypes.c_void_p(params))

    return execute


def share_variables(driver, library):
    """Make the fake driver's copies reach the variables that the host's kernels use."""
    host = ctypes.PyDLL(library)

    def bytes_of(address, size):
        _, symbol = address
        return (ctypes.c_char * size).in_dll(host, symbol.decode())

    def write(address, data, size):
        bytes_of(address, size).raw = data
        return (OK,)

    def read(data, address, size):
        data[:] = bytes_of(address, size).raw
        return (OK,)

    driver.cuMemcpyHtoD, driver.cuMemcpyDtoH = write, read
