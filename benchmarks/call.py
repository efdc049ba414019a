"""Host time of `y = f(x)` on 256 floats, allocation included, beside the peers.

    python benchmarks/call.py

Needs a GPU, nvcc, torch, JAX, CuPy, Triton and apache-tvm-ffi. Exits 1 on a missed
target.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import cupy
import jax
import torch
import triton
import triton.language as tl
from support import toolkit, with_and_without_extension
from timing import BURST, Burst, looped, microseconds

N = 256
CONTRACT = "/// @call x[*n] -> y[*n]\n/// @threads n\n/// @backward negate_back\n"
KERNEL = """__global__ void negate(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = -x[i];
}
"""
BACKWARD = """/// @call dy[*n], x[*n] -> dx[*n]
/// @threads n
__global__ void negate_back(int n, const float* dy, const float* x, float* dx) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) dx[i] = -dy[i];
}
"""
STEPS = """
/// @call x[*n] -> y[*n]
/// @threads n
/// @backward same_back
__global__ void same(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i];
}

/// @function same_back
/// @call dy[*n] -> dx[*n]
/// @run dx = dy

/// @function both
/// @call x[*n] -> y[*n]
/// @run first = same(x)
/// @run y = negate(first)
/// @backward negate_back
"""
EXTENSION = """
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAGuard.h>
at::Tensor run(const at::Tensor& x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = at::empty_like(x);
  negate<<<(x.numel() + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.numel(), x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
"""
TVM_WRAPPER = """
void run(tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
  auto stream = (cudaStream_t)TVMFFIEnvGetStream(kDLCUDA, x.device().device_id);
  negate<<<(x.numel() + 255) / 256, 256, 0, stream>>>(
      x.numel(), (float*)x.data_ptr(), (float*)y.data_ptr());
}
"""
# A contender, its peer, and the most that their ratio may be.
TARGETS = [
    ("cudagen, torch", "torch.neg", 1.05),
    ("cudagen, CuPy", "cupy.negative", 1.0),
    ("cudagen, a new shape each time", "cudagen, one shape", 1.1),
    ("raw launch, sizes checked", "raw launch, no contract", 1.03),
    ("cudagen, tracked", "autograd.Function by hand", 1.1),
    ("two steps", "two calls", 1.3),
    ("two steps, tracked", "two calls, tracked", 1.0),
    ("cudagen, under autocast", "torch.neg, under autocast", 1.05),
    ("cudagen in jax.jit", "jnp.negative in jax.jit", 1.1),
]


@triton.jit
def triton_negate(n, x, y, block: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + i, -tl.load(x + i, i < n), i < n)


def by_hand(kernel: Any) -> Any:
    """Wrap a raw kernel in an `autograd.Function`, of which only forward is timed."""

    class Negate(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
            ctx.save_for_backward(x)  # The contract's backward kernel takes x too.
            y, n = torch.empty_like(x), x.numel()
            kernel.forall(n)(n, x, y)
            return y

    return Negate.apply


def ours(folder: Path, x: torch.Tensor) -> dict[str, Burst]:
    """Return cudagen's contenders, with the peers that need its generated kernels."""
    (folder / "checked.cu").write_text(CONTRACT + KERNEL + BACKWARD + STEPS)
    (folder / "plain.cu").write_text(KERNEL)
    fast, pure = with_and_without_extension(folder)
    f = fast.checked.negate
    # Both lists hold a new tensor for each call of a burst, but only one varies shape.
    shapes = [x[:n] for n in range(N - BURST + 1, N + 1)]
    same = [x[:] for _ in shapes]
    raw = {"n": N, "x": x, "y": torch.empty_like(x)}
    tracked, in_jax = x.clone().requires_grad_(), jax.numpy.asarray(x.cpu().numpy())
    pair, both = {"f": f, "g": fast.checked.same}, fast.checked.both
    return {
        "two steps": looped("f(x)", f=both, x=x),
        "two calls": looped("f(g(x))", x=x, **pair),
        "two steps, tracked": looped("f(x)", f=both, x=tracked),
        "two calls, tracked": looped("f(g(x))", x=tracked, **pair),
        "cudagen, under autocast": torch.autocast("cuda")(looped("f(x)", f=f, x=x)),
        "cudagen, tracked": looped("f(x)", f=f, x=tracked),
        "autograd.Function by hand": looped(
            "f(x)", f=by_hand(fast.plain.negate), x=tracked
        ),
        "torch.neg, tracked": looped("f(x)", f=torch.neg, x=tracked),
        "cudagen in jax.jit": looped("f(x)", f=jax.jit(f), x=in_jax),
        "cudagen in jax.jit, pure Python": looped(
            "f(x)", f=jax.jit(pure.checked.negate), x=in_jax
        ),
        "cudagen, JAX, eager": looped("f(x)", f=f, x=in_jax),
        "jnp.negative in jax.jit": looped(
            "f(x)", f=jax.jit(jax.numpy.negative), x=in_jax
        ),
        "cudagen, torch": looped("f(x)", f=f, x=x),
        "cudagen, CuPy": looped("f(x)", f=f, x=cupy.from_dlpack(x)),
        "cudagen, one shape": looped("f(x)", "x in xs", f=f, xs=same),
        "cudagen, a new shape each time": looped("f(x)", "x in xs", f=f, xs=shapes),
        "raw launch, sizes checked": looped("k(n, x, y) or y", k=f[1, N], **raw),
        "raw launch, no contract": looped(
            "k(n, x, y) or y", k=fast.plain.negate[1, N], **raw
        ),
    }


def peers(folder: Path, x: torch.Tensor) -> dict[str, Burst]:
    os.environ.setdefault("CUDA_HOME", str(toolkit().root))
    import tvm_ffi.cpp
    from torch.utils.cpp_extension import load_inline

    extension = load_inline(
        "negate",
        "#include <torch/extension.h>\nat::Tensor run(const at::Tensor&);",
        "#include <ATen/ATen.h>\n" + KERNEL + EXTENSION,
        functions="run",
        extra_cflags=["-O2"],
        no_implicit_headers=True,
    )
    wrapped = tvm_ffi.cpp.load_inline(
        "negate", cuda_sources=KERNEL + TVM_WRAPPER, functions="run"
    )
    like = {"x": x, "like": torch.empty_like}
    return {
        "torch.neg": looped("f(x)", f=torch.neg, x=x),
        "torch.neg, under autocast": torch.autocast("cuda")(
            looped("f(x)", f=torch.neg, x=x)
        ),
        "cupy.negative": looped("f(x)", f=cupy.negative, x=cupy.from_dlpack(x)),
        "A torch C++ extension": looped("f(x)", f=extension.run, x=x),
        "tvm-ffi": looped("f(x, y := like(x)) or y", f=wrapped.run, **like),
        "Triton": looped(
            "k[(1,)](n, x, y := like(x), n) and y", k=triton_negate, n=N, **like
        ),
    }


def main(folder: Path) -> bool:
    """Check and time every contender, and return whether all targets are met."""
    x = torch.randn(N, device="cuda")
    contenders = peers(folder, x) | ours(folder, x)
    for name, burst in contenders.items():
        if burst().tolist() != (-x).tolist():
            sys.exit(f"{name} computed a wrong result")
    times = microseconds(contenders)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    for name, time in sorted(times.items(), key=lambda item: item[1]):
        print(f"{name:32}{time:7.2f} us{time / times['torch.neg']:7.2f} x torch.neg")
    for name, peer, most in TARGETS:
        print(f"{name}: {times[name] / times[peer]:.3f} x {peer}; the target is {most}")
    return all(times[name] <= most * times[peer] for name, peer, most in TARGETS)


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
