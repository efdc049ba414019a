"""A small model with the library's norm and activation trains as the framework's does."""

import copy
import re
from importlib import import_module

import numpy as np
import pytest

pytest_plugins = ["support.in_jax"]


@pytest.fixture
def library(engine):
    return import_module("generated")


@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_it_trains_under_autocast(torch, device, library, compiled, dtype, is_compiled):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = torch.nn.Linear(16, 40), torch.nn.Linear(40, 1)
            self.weight = torch.nn.Parameter(torch.ones(40))

        def forward(self, x, norm, gelu):
            return self.down(gelu(norm(self.up(x), self.weight)))

    def losses(model, *functions):
        run = compiled(model) if is_compiled else model
        optimiser, found = torch.optim.SGD(model.parameters(), 0.05), []
        scaler = torch.amp.GradScaler(device, 1024, enabled=dtype == "float16")
        for _ in range(6):
            optimiser.zero_grad()
            with torch.autocast(device, getattr(torch, dtype)):
                loss = torch.nn.functional.mse_loss(run(x, *functions), x[:, :1])
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
            found.append(loss.item())
        return found

    def norm(x, weight):
        return torch.nn.functional.rms_norm(x.float(), (40,), weight, 1e-6)

    model, x = Model().to(device), torch.randn(32, 16, device=device)
    theirs = losses(copy.deepcopy(model), norm, torch.nn.functional.gelu)
    ours = losses(model, library.rows.rms_norm, library.unary.gelu)
    assert ours[-1] < 0.7 * ours[0]
    np.testing.assert_allclose(ours, theirs, rtol=0.03)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_it_trains_on_a_mesh(jax, library, normal, mesh_of, kind):
    def step(parameters, x):
        def loss(parameters):
            normed = library.rows.rms_norm(x, parameters["weight"])
            return ((library.unary.gelu(normed + parameters["bias"]) - x) ** 2).mean()

        value, slopes = jax.value_and_grad(loss)(parameters)
        return jax.tree.map(lambda p, slope: p - slope, parameters, slopes), value

    def losses(parameters, x):
        program, found = jax.jit(step).lower(parameters, x).compile(), []
        for _ in range(3):
            parameters, value = program(parameters, x)
            found.append(float(value))
        return found, set(re.findall(r" (all-\w+|collective-\w+)", program.as_text()))

    x = normal(4, 6, 16).astype("float32")
    parameters = {name: normal(16).astype("float32") for name in ("weight", "bias")}
    expected, _ = losses(parameters, x)
    with jax.set_mesh(mesh := mesh_of(kind, batch=2, sequence=2)):
        whole, shards = (
            jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
            for axes in ((), mesh.axis_names)
        )
        found, collectives = losses(
            jax.device_put(parameters, whole), jax.device_put(x, shards)
        )
    assert found[-1] < found[0] and collectives <= {"all-reduce"}
    np.testing.assert_allclose(found, expected, rtol=1e-5)
