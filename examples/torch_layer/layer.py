"""Trains a small model with a custom norm and activation, and again with torch's own.

cudagen && python layer.py

With no GPU, it takes a few steps on the CPU:

cudagen && CUDAGEN_EMULATE=1 python layer.py
"""

import os
from collections.abc import Callable

import torch
from torch import Tensor, nn

from generated import layers

IS_EMULATED = os.environ.get("CUDAGEN_EMULATE", "") not in ("", "0")
DEVICE = "cpu" if IS_EMULATED else "cuda"
STEPS, STEPS_PER_LINE = (20, 5) if IS_EMULATED else (200, 50)
WIDTH = 32
Operation = Callable[[Tensor, Tensor], Tensor]


class Model(nn.Module):
    def __init__(self, norm: Operation, activation: Operation) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.activation = norm, activation
        self.weight = nn.Parameter(torch.ones(WIDTH))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.up(self.norm(x, self.weight)).chunk(2, dim=-1)
        return self.down(self.activation(gate, up))


def own_norm(x: Tensor, weight: Tensor) -> Tensor:
    return torch.rms_norm(x, [WIDTH], weight, 1e-5)


def own_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return nn.functional.silu(gate) * up


def losses(model: nn.Module, x: Tensor) -> list[float]:
    optimizer, found = torch.optim.SGD(model.to(DEVICE).parameters(), lr=1.0), []
    for _ in range(STEPS + 1):
        loss = (model(x) - x * x).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return found


def main() -> None:
    torch.manual_seed(1)
    x = torch.randn(512, WIDTH, device=DEVICE)
    own = losses(Model(own_norm, own_swiglu), x)
    eager = losses(Model(layers.rms_norm, layers.swiglu), x)
    model = Model(layers.rms_norm, layers.swiglu)
    model.compile(fullgraph=True)
    compiled = losses(model, x)
    for i in range(0, STEPS + 1, STEPS_PER_LINE):
        ours = f"ours {eager[i]:.4f}, compiled {compiled[i]:.4f}"
        print(f"step {i}: torch {own[i]:.4f}, {ours}")


if __name__ == "__main__":
    main()
