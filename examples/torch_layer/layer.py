"""A torch layer with its own forward and backward kernels, under torch.compile.

cudagen && python layer.py
"""

from typing import Any

import torch

import cudagen
from generated import swiglu


def one_thread_each(n: int, *tensors: torch.Tensor) -> tuple[int, int]:
    return (n + 255) // 256, 256


forward = cudagen.torch_op(swiglu.forward, one_thread_each)
backward = cudagen.torch_op(swiglu.backward, one_thread_each)


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        gate, up = gate.contiguous(), up.contiguous()
        ctx.save_for_backward(gate, up)
        y = torch.empty_like(gate)
        forward(y.numel(), gate, up, y)
        return y

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        gate, up = ctx.saved_tensors
        dgate, dup = torch.empty_like(gate), torch.empty_like(up)
        backward(dy.numel(), gate, up, dy.contiguous(), dgate, dup)
        return dgate, dup


class GatedLayer(torch.nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(width, 2 * width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return SwiGLU.apply(*self.linear(x).chunk(2, dim=-1))


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(2, 16, dtype=torch.float64, device="cuda", requires_grad=True)
    torch.autograd.gradcheck(SwiGLU.apply, inputs.unbind())

    layer = GatedLayer(32).cuda()
    model = torch.compile(layer, fullgraph=True)
    optimizer = torch.optim.Adam(layer.parameters(), lr=0.02)
    x = torch.randn(512, 32, device="cuda")
    for step in range(301):
        loss = (model(x) - x * x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
