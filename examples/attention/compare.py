"""Checks `attend` and its gradients against torch's attention and JAX's, and times it.

cudagen && python compare.py torch jax speed

With no GPU, it checks short sequences on the CPU:

cudagen && CUDAGEN_EMULATE=1 python compare.py torch jax
"""

import os
import sys
import time
from functools import partial

import numpy as np
from generated.attention import attend

IS_EMULATED = os.environ.get("CUDAGEN_EMULATE", "") not in ("", "0")
# The shapes are (batch, heads, n, head size). No n is a whole number of tiles.
SHORT, LONG = (1, 2, 70), (2, 3, 1000)
CASES = [
    (dtype, (*(SHORT if IS_EMULATED else LONG), size))
    for dtype, size in [
        ("float16", 64),
        ("bfloat16", 128),
        ("bfloat16", 64),
        ("float16", 128),
    ]
]
EPSILON = {"float16": 2**-10, "bfloat16": 2**-7}


def random(shape):
    """Return q, k, v and the gradient of the output."""
    return np.random.default_rng(0).standard_normal((4, *shape), "float32")


def check(title, dtype, found, wanted):
    """Compare the output and the three gradients with those computed in float32."""
    found, wanted = np.array(found, float), np.array(wanted, float)
    errors = [
        np.linalg.norm(a - b) / np.linalg.norm(b)
        for a, b in zip(found, wanted, strict=True)
    ]
    listed = "out {:.5f}, dq {:.5f}, dk {:.5f}, dv {:.5f}".format(*errors)
    print(f"{title:5} {dtype:8} {found.shape[1:]} relative error: {listed}")
    assert np.max(errors) < EPSILON[dtype]


def torch_results(f, q, k, v, dout):
    import torch

    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    out = f(*inputs)
    return out.detach(), *torch.autograd.grad(out, inputs, dout)


def ours(q, k, v):
    out, _ = attend(q, k, v)
    return out


def check_torch():
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    theirs = partial(scaled_dot_product_attention, is_causal=True)
    device = "cpu" if IS_EMULATED else "cuda"
    for dtype, shape in CASES:
        arrays = torch.tensor(random(shape)).to(device, getattr(torch, dtype))
        found = torch.stack(torch_results(ours, *arrays))
        wanted = torch.stack(torch_results(theirs, *arrays.float()))
        check("torch", dtype, found.float().cpu().numpy(), wanted.cpu().numpy())
        if not IS_EMULATED:  # The emulator would repeat any kernel's bits.
            assert found.equal(torch.stack(torch_results(ours, *arrays)))


def check_jax():
    import jax

    if IS_EMULATED:
        jax.config.update("jax_platforms", "cpu")

    def theirs(*inputs):  # JAX puts the heads after the positions.
        swapped = (x.swapaxes(1, 2) for x in inputs)
        return jax.nn.dot_product_attention(*swapped, is_causal=True).swapaxes(1, 2)

    @partial(jax.jit, static_argnums=0)
    def results(f, q, k, v, dout):
        out, backward = jax.vjp(f, q, k, v)
        return out, *backward(dout)

    for dtype, shape in CASES[:2]:  # Each case costs two compiles.
        arrays = random(shape).astype(jax.numpy.dtype(dtype))
        with jax.default_matmul_precision("highest"):
            wanted = results(theirs, *arrays.astype("float32"))
        check("JAX", dtype, results(ours, *arrays), wanted)


def compare_speed(shape=(4, 16, 4096)):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    def milliseconds(call):
        """Return the time of one call, from the fastest of five runs of ten."""
        times = []
        for _ in range(5):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(10):
                call()
            torch.cuda.synchronize()
            times.append(100 * (time.perf_counter() - start))
        return min(times)

    theirs = partial(scaled_dot_product_attention, is_causal=True)
    passes = {
        "forward": lambda f, q, k, v, _: f(q, k, v),
        "forward and backward": torch_results,
    }
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, bfloat16")
    for size in 64, 128:
        arrays = torch.randn(4, *shape, size, dtype=torch.bfloat16, device="cuda")
        for name, run in passes.items():
            own = milliseconds(partial(run, ours, *arrays))
            default = milliseconds(partial(run, theirs, *arrays))
            with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
                flash = milliseconds(partial(run, theirs, *arrays))
            print(
                f"{(*shape, size)} {name}: {own:.2f} ms, or {own / default:.2f} times"
                f" as long as torch's default, and {own / flash:.2f} its FlashAttention"
            )


if __name__ == "__main__":
    parts = {"torch": check_torch, "jax": check_jax, "speed": compare_speed}
    for name in sys.argv[1:] or parts:
        parts[name]()
