"""Calls a Hopper kernel that takes two tensor maps, as a plain function.

cudagen && python linear.py
"""

import torch

from generated import hopper


def random(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def check(name, y, x, w):
    wanted = x.double() @ w.double().T
    error = (y - wanted).norm() / wanted.norm()
    print(f"{name:14} relative error {error:.4f}")
    assert error < 0.01


x, w = random(1000, 520), random(770, 520)
check("eager", hopper.linear(x, w), x, w)

side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    # Delay the copy, so that a kernel launched on the wrong stream would miss it.
    torch.cuda._sleep(200_000_000)
    x.copy_(random(1000, 520))
    y = hopper.linear(x, w)
side.synchronize()
check("side stream", y, x, w)

compiled = torch.compile(lambda x, w: hopper.linear(x * 2, w) / 2, fullgraph=True)
for rows in 1000, 300, 77:
    check("torch.compile", compiled(x[:rows], w), x[:rows], w)
