"""`cudagen.emulate`: when it is on, what it takes, and what it says."""

import io
import pickle
import re
import shutil
import signal
import sys
import threading

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.trees import IS_WINDOWS

import cudagen
from cudagen.runtime.backends.emulated import kernel

SOURCE = """#include <cuda_bf16.h>
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)

/// @call x[n] -> y[n]
/// @threads n
__global__ void shift(int n, const float* x, float* y) {
  int i = THREAD;
  if (i <= n) y[i] = x[i] + 1;
}

/// @call const x[n] -> y[n], how[3]
/// @threads n
/// @let width = 16 if aligned(x, 16) else 4
/// @let sms = SMS
__global__ void twice(int n, float* x, float* y, int* how, int width, int sms) {
  if (THREAD < n) y[THREAD] = 2 * x[THREAD];
  if (!THREAD) how[0] = width, how[1] = size_t(x) % 256, how[2] = sms;
  if (n == 13) x[0] = 1;
}

/// @call x[n] -> y[n] = 2
/// @threads n
__global__ void narrowed(int n, const float* x, nv_bfloat16* y) {
  if (THREAD < n && x[THREAD]) y[THREAD] = x[THREAD];
}

struct Pair { const float* source; float by; float* to; };
__global__ void with_struct(Pair pair) { pair.to[THREAD] = pair.source[THREAD] * pair.by; }

__device__ int count;
__global__ void target(int* y) { *y = __CUDA_ARCH__ / 10, count++; }
#if __CUDA_ARCH__ >= 900
__global__ void newer(int* y) { *y = count; }
#endif

__global__ void reads_texture(cudaTextureObject_t t, float* y) { *y = tex1Dfetch<float>(t, 0); }
__global__ void endless(unsigned* y) { for (;;) atomicAdd(y, 1); }
"""


@pytest.fixture
def built(build):
    return build({"ops.cu": SOURCE}, "--no-cubin", arch="75,90")


@pytest.fixture
def ops(built):
    with cudagen.emulate():
        yield built.load().ops


def ones(n):
    return np.ones(n, np.float32)


def test_it_is_never_chosen_in_silence(built, cuda):
    ops = built.load().ops
    with cudagen.emulate():
        assert_array_equal(ops.shift(ones(256)), 2)
    for call in lambda: ops.shift(ones(256)), lambda: ops.target[1, 1](
        ones(1).view("i4")
    ):
        with pytest.raises(TypeError, match=r"in host memory.*cudagen\.emulate"):
            call()
    assert cuda.launches == []


def test_the_variable_turns_it_on(built, monkeypatch):
    ops, y = built.load().ops, np.zeros(1, np.int32)
    for value, target in ("1", 75), ("90", 90):
        monkeypatch.setenv("CUDAGEN_EMULATE", value)
        ops.target[1, 1](y)
        assert y == target
    monkeypatch.setenv("CUDAGEN_EMULATE", "yes please")
    with pytest.raises(
        ValueError, match="CUDAGEN_EMULATE is 'yes please'; set it to 1"
    ):
        ops.target[1, 1](y)


def test_it_holds_in_every_thread(ops):
    results = []
    threads = [
        threading.Thread(target=lambda n=n: results.append(ops.shift(ones(n)).sum()))
        for n in (256, 512, 768)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [512, 1024, 1536]


def test_arrays_on_a_gpu_still_run_there(ops, cuda, tensor):
    ops.shift(tensor(8))
    assert len(cuda.launches) == 1
    with pytest.raises(
        TypeError, match=r"y \(`float\*`\) is in host memory, but other"
    ):
        ops.shift[1, 8](7, tensor(8), ones(8))


def test_a_launch_with_no_array_drops_its_plan(build, cuda):
    nothing = build({"a.cu": "__global__ void k(int) { __trap(); }"}).load().a.k
    for _ in range(2):
        nothing[1, 1](0)
    with cudagen.emulate(), pytest.raises(cudagen.KernelFault, match="traps"):
        nothing[1, 1](0)
    assert len(cuda.launches) == 2


def test_an_allocation_is_aligned_and_a_view_keeps_its_offset(ops):
    for whole in [ones(n) for n in range(20, 30)]:
        assert ops.twice(whole)[1].tolist() == [16, 0, 4]
        assert ops.twice(whole[3:12])[1].tolist() == [4, 12, 4]
        assert ops.twice(whole[2:][2:9])[1].tolist() == [16, 16, 4]


def test_views_and_overlapping_inputs_are_copied(ops):
    x = np.arange(24, dtype=np.float32)
    assert_array_equal(ops.twice(x[::-2])[0], 2 * x[::-2])
    assert ops.twice.explain(x[:-1], y=x[1:]).copied == ("x",)
    ops.twice(x[:-1], y=x[1:])
    assert_array_equal(x[1:], 2 * np.arange(23))


def test_a_contracts_const_holds_for_a_launch_too(ops):
    how = np.zeros(3, np.int32)
    for call in lambda x: ops.twice(x), lambda x: ops.twice[1, 13](
        13, x, ones(13), how, 0, 0
    ):
        with pytest.raises(cudagen.KernelFault, match=r"writes x\[0\]") as caught:
            call(ones(13) * 2)
        assert caught.value.kind == "const"


def test_an_output_of_a_narrow_float_is_filled(ops):
    y = ops.narrowed(np.array([1.5, 0], np.float32))
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [1.5, 2])


def test_arrays_in_a_struct_are_named_by_their_fields(ops):
    y = ones(4)
    ops.with_struct[1, 4](ops.Pair(source=ones(4), by=3, to=y))
    assert_array_equal(y, 3)
    with pytest.raises(cudagen.KernelFault, match=r"writes pair\.to\[4\]"):
        ops.with_struct[1, 5](ops.Pair(source=ones(5), by=3, to=y))


def test_the_lowest_target_that_has_the_kernel_runs(ops):
    y = np.zeros(1, np.int32)
    ops.count.set(10)
    ops.target[1, 1](y)
    assert (y, ops.count.get()) == (75, 11)
    ops.newer[1, 1](y)
    assert y == 11
    with cudagen.emulate(arch=90):
        ops.target[1, 1](y)
    assert y == 90
    with (
        cudagen.emulate(arch="86"),
        pytest.raises(cudagen.CudaError, match="PTX for 90"),
    ):
        ops.newer[1, 1](y)


def test_the_limits_are_the_targets(ops):
    y = np.zeros(1, np.int32)
    with pytest.raises(ValueError, match=r"the emulated GPU .* has 65536 per block"):
        ops.target[1, 1, 100_000](y)
    with pytest.raises(ValueError, match=r"clusters need compute capability 9\.0"):
        ops.target.configure(2, 1, cluster=2)(y)
    with cudagen.emulate(arch="90", allow="race"):
        ops.target.configure(2, 1, 100_000, cluster=2)(y)
    assert ops.target.max_active_blocks(256) == 8


def test_bad_options_are_refused():
    with pytest.raises(ValueError, match="not a target"), cudagen.emulate("hopper"):
        pass
    with (
        pytest.raises(ValueError, match="only 'race'"),
        cudagen.emulate(allow=["bounds"]),
    ):
        pass


def test_a_missing_instruction_names_itself_and_the_kernel(ops):
    with pytest.raises(NotImplementedError, match=r"ops\.reads_texture: tex\.1d"):
        ops.reads_texture[1, 1](1, ones(1))


def test_explain_and_profile_need_no_driver(ops):
    assert ops.twice.explain(ones(300)).values["sms"] == 4
    with cudagen.profile() as timings:
        ops.shift(ones(256))
    assert timings["ops.shift"].count == 1


def test_registered_ptx_runs(ops):
    symbol, y = ops.shift.symbol, ones(4)
    cudagen.stdlib.register("by_hand", ops.PTX)
    cudagen.stdlib.kernel(f"by_hand.{symbol}")[1, 4](4, ones(4), y)
    assert_array_equal(y, 2)
    with pytest.raises(
        cudagen.KernelFault, match=r"arg1\[4\](?s:.*)line \d+ of the PTX"
    ):
        cudagen.stdlib.kernel(f"by_hand.{symbol}")[1, 5](4, ones(4), y)


MESSAGE = """ops.shift reads x[1000], but x has shape (1000,)
  kernels/ops.cu:8:  if (i <= n) y[i] = x[i] + 1;
  thread (232, 0, 0) of block (3, 0, 0), with n = 1000"""


def fault_in(ops):
    with cudagen.emulate(), pytest.raises(cudagen.KernelFault) as caught:
        ops.shift(ones(1000))
    return caught.value


def test_the_line_is_found_by_building_again(built, monkeypatch):
    monkeypatch.chdir(built.root)
    before, fault = built.snapshot(), fault_in(built.load().ops)
    for each in fault, pickle.loads(pickle.dumps(fault)):
        assert str(each).replace("\\", "/") == MESSAGE
        assert (each.kind, each.line) == ("bounds", 8)
    assert built.snapshot() == before


def test_the_line_of_a_compiled_text():
    fault = fault_in(cudagen.compile(SOURCE, cubin=False))
    assert str(fault).splitlines()[1] == "  <string>:8:  if (i <= n) y[i] = x[i] + 1;"


def test_without_its_sources_only_debug_gives_the_line(tree):
    source = re.search(r"(?s)#define.*?}\n", SOURCE)[0]
    tree.write({"ops.cu": source}).generate("--no-cubin")
    ops = tree.load().ops
    tree.write({"ops.cu": f"\n{source}"})
    assert re.search(r"source has changed.*--debug", str(fault_in(ops)))
    tree.generate("--no-cubin", "--debug")
    shutil.rmtree(tree.kernels)
    assert str(fault_in(tree.load().ops)).splitlines()[1] == "  ops.cu:8"


def test_a_standalone_package_uses_the_installed_emulator(build):
    built = build({"ops.cu": SOURCE}, "--no-cubin", "--standalone")
    assert not list(built.output.rglob("emulator"))
    package = built.load()
    with cudagen.emulate():
        assert_array_equal(package.ops.shift(ones(256)), 2)
    assert fault_in(package.ops).line == 8


def test_those_who_do_not_emulate_import_none_of_it(built):
    code = """import sys, cudagen
from generated import ops
ops.target.pack(None)
cudagen.emulate, cudagen.KernelFault
print([n for n in sys.modules if "numpy" in n or "emulator" in n or "emulated" in n])"""
    assert built.python("-c", code).text == "[]\n"


def test_a_long_run_shows_progress_only_in_a_terminal(ops, monkeypatch):
    monkeypatch.setattr(kernel, "_SECONDS_BEFORE_PROGRESS", 0)
    for is_terminal in False, True:
        monkeypatch.setattr(sys, "stderr", shown := io.StringIO())
        shown.isatty = lambda answer=is_terminal: answer
        ops.shift(ones(25_600))
        assert (
            "emulating ops.shift: 0 of 100 blocks" in shown.getvalue()
        ) == is_terminal
    assert shown.getvalue().endswith(" \r")


@pytest.mark.skipif(IS_WINDOWS, reason="it sends a signal")
def test_ctrl_c_stops_it(built):
    code = """import numpy as np, threading, time
from generated import ops
y = np.zeros(1, "u4")
def tell():
    while not y: time.sleep(0.01)
    print(flush=True)
threading.Thread(target=tell, daemon=True).start()
ops.endless[1, 1](y)"""
    process = built.start("-c", code, variables={"CUDAGEN_EMULATE": "1"})
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=60)[0]
