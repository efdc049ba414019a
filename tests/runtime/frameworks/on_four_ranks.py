"""One rank of `test_dtensors.py`. Each check runs on every rank, in the emulator."""

import copy
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor import distribute_tensor as spread
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.testing import assert_close

import cudagen

WHOLE = Replicate()


def collectives(function, *args):
    """Return a result, and the count of each collective that it took."""
    with CommDebugMode() as mode:
        result = function(*args)
    counts = mode.get_comm_counts().items()
    return result, {str(op).rpartition(".")[2].strip("_"): n for op, n in counts}


def with_gradients(function, *inputs):
    result = function(*inputs)
    gradients = torch.autograd.grad(result, inputs, result.detach())
    return [result, *gradients]


def whole(tensors):
    return [each.full_tensor() for each in tensors]


def shards_give_the_whole_result(steps, extras, line, square):
    for mesh, rows, placements, is_gathered in [
        (line, 8, [Shard(0)], False),
        (line, 5, [Shard(0)], False),  # 2, 2, 1 and 0 rows
        (line, 5, [Shard(1)], False),
        (line, 8, [Shard(2)], True),
        (square, 5, [Shard(0), Shard(0)], False),
        (square, 5, [Shard(1), Shard(0)], False),
        (square, 4, [Shard(0), Shard(2)], True),
        (square, 4, [WHOLE, WHOLE], False),
    ]:
        x, weight = torch.randn(rows, 3, 8), torch.randn(8)
        inputs = spread(x, mesh, placements), spread(weight, mesh)
        inputs = [each.requires_grad_() for each in inputs]
        ours, counts = collectives(with_gradients, steps.scale, *inputs)
        assert bool(counts) == is_gathered, (placements, counts)
        theirs = with_gradients(torch.mul, x.requires_grad_(), weight.requires_grad_())
        assert_close(whole(ours), theirs)


def sums_are_partial_and_may_come_in_so(steps, extras, line, square):
    x = torch.randn(7, dtype=torch.float64, requires_grad=True)
    shards = spread(x.detach(), square, [Shard(0), Shard(0)]).requires_grad_()
    total, counts = collectives(extras.sum, shards)
    assert total.placements == (Partial(), Partial()) and not counts
    theirs = with_gradients(lambda x: x.sum().sin(), x)
    assert_close(whole(with_gradients(lambda x: extras.sum(x).sin(), shards)), theirs)
    part = (x.detach() / 4).requires_grad_()
    y, slope = extras.cube(DTensor.from_local(part, line, [Partial()]))
    assert_close(whole([y, slope]), [x**3, 3 * x**2])


def a_shared_partial_sum_gets_its_whole_gradient(steps, extras, line, square):
    x, weight = torch.randn(8, 3, requires_grad=True), torch.randn(
        3, requires_grad=True
    )
    parts = DTensor.from_local(weight.detach() / 4, line, [Partial()]).requires_grad_()
    ours = with_gradients(steps.scale, spread(x, line, [Shard(0)]), parts)
    assert_close(whole(ours), with_gradients(torch.mul, x, weight))


def a_gradient_keeps_its_graph_or_raises(steps, extras, line, square):
    def slope():
        return torch.autograd.grad(extras.cube(x)[0].sum(), x, create_graph=True)[0]

    x = spread(torch.randn(8).double(), line, [Shard(0)]).requires_grad_()
    # `cube_back` has no gradient. That error shows that the graph reaches it.
    expected = "@backward" if torch.__version__ >= (2, 13) else "needs torch 2.13"
    with pytest.raises(NotImplementedError, match=expected):
        slope().sum().backward()


def a_call_that_cannot_be_split_is_gathered(steps, extras, line, square):
    x = torch.randn(6, 70, dtype=torch.float64)
    for function, expected, mesh, gathers in [
        (extras.in_pairs, -x, line, 0),  # 2, 2, 2 and 0 rows
        (extras.in_pairs, -x, square, 1),  # 3 and 3 rows
        (steps.row_sums, x.sum(1), line, 1),  # It has no @batch.
    ]:
        placements = [Shard(0), WHOLE][: mesh.ndim]
        result, counts = collectives(function, spread(x, mesh, placements))
        assert sum(counts.values()) == gathers
        assert_close(result.full_tensor(), expected)
    shards = spread(x := x[0].abs(), line, [Shard(0)])
    assert_close(extras.shares(shards).full_tensor(), x / 70)
    assert extras.any_positive(shards).placements == (WHOLE,)


def torch_func_reaches_the_shards(steps, extras, line, square):
    def results(scale, twice_cubed, x, weight):
        slopes = torch.func.grad(lambda *a: scale(*a).sin().sum(), (0, 1))
        cubed = torch.func.grad(lambda x: twice_cubed(x).sum())(x.double())
        return [*slopes(x, weight), torch.vmap(scale, (0, None))(x, weight), cubed]

    x, weight = torch.randn(8, 3), torch.randn(3)
    inputs = spread(x, line, [Shard(0)]), spread(weight, line)
    ours = results(steps.scale, extras.twice_cubed, *inputs)
    assert ours[0].placements == ours[2].placements == (Shard(0),)
    assert_close(whole(ours), results(torch.mul, lambda x: 2 * x**3, x, weight))


def a_shard_that_the_backward_refuses_is_gathered(steps, extras, line, square):
    x = torch.randn(4, dtype=torch.float64, requires_grad=True)
    ours = with_gradients(lambda x: extras.square(x)[0], spread(x, line, [Shard(0)]))
    assert_close(whole(ours), with_gradients(torch.square, x))


def a_written_input_changes_in_its_own_shards(steps, extras, line, square):
    x, y = torch.randn(2, 7, dtype=torch.float64)
    for placement in Shard(0), WHOLE:
        written = spread(y.clone(), line, [placement])
        extras.axpy(written, spread(x, line, [Shard(0)]), 2.0)
        assert written.placements == (placement,)
        assert_close(written.full_tensor(), y + 2 * x)

    def added(x):
        extras.axpy(y := x * 1, x.sin())
        return y

    ours = with_gradients(added, spread(x, line, [Shard(0)]).requires_grad_())
    assert_close(whole(ours), with_gradients(added, x.clone().requires_grad_()))
    with pytest.raises(ValueError, match="writes y, which is placed as"):
        extras.axpy(DTensor.from_local(y, line, [Partial()]), spread(x, line))
    with pytest.raises(TypeError, match="is a DTensor, but"):
        extras.axpy(written, x)


def it_compiles_and_casts(steps, extras, line, square):
    def function(x, weight):
        with torch.autocast("cpu", torch.bfloat16):
            return steps.scale(x.bfloat16(), weight)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    x, weight = torch.randn(8, 6, requires_grad=True), torch.randn(
        6, requires_grad=True
    )
    inputs = spread(x, line, [Shard(0)]), spread(weight, line)
    eager, counts = collectives(with_gradients, function, *inputs)
    assert not counts
    for ours in eager, with_gradients(compiled, *inputs):
        assert ours[0].placements == (Shard(0),)
        assert_close(whole(ours), with_gradients(function, x, weight))


class Norm(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.weight, self._rows = torch.nn.Parameter(torch.ones(16)), library.rows

    def forward(self, x):
        return self._rows.rms_norm(x, self.weight)


class Block(torch.nn.Module):
    def __init__(self, library):
        super().__init__()
        self.norm, self._unary = Norm(library), library.unary
        self.bias = torch.nn.Parameter(torch.randn(16))

    def forward(self, x):
        return self._unary.gelu(self.norm(x) + self.bias)


def losses(model, x, target, total=lambda loss: loss, steps=3):
    optimiser, found = torch.optim.SGD(model.parameters(), 0.5), []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = ((model(x) - target) ** 2).mean()
        loss.backward()
        optimiser.step()
        found.append(total(loss.detach()))
    return torch.stack(found)


def a_model_trains_as_on_one_device(steps, extras, line, square):
    model = Block(import_module("generated"))
    x, target = torch.randn(2, 4, 8, 16)
    expected, rank = losses(copy.deepcopy(model), x, target), dist.get_rank()
    assert expected[-1] < expected[0]

    def averaged(loss):
        return DTensor.from_local(loss, line, [Partial("avg")]).full_tensor()

    sharded = fully_shard(copy.deepcopy(model), mesh=line)
    assert_close(losses(sharded, x[rank, None], target[rank, None], averaged), expected)

    parallelize_module(model, line, {"norm": SequenceParallel()})
    model.bias = torch.nn.Parameter(spread(model.bias, line))
    x, target = (spread(each, line, [Shard(1)]) for each in (x, target))
    assert_close(losses(model, x, target, DTensor.full_tensor), expected)
    # CommDebugMode can follow a module through only one step.
    _, counts = collectives(losses, model, x, target, DTensor.full_tensor, 1)
    assert set(counts) == {"all_reduce"}, counts


CHECKS = [
    shards_give_the_whole_result,
    sums_are_partial_and_may_come_in_so,
    a_shared_partial_sum_gets_its_whole_gradient,
    a_gradient_keeps_its_graph_or_raises,
    a_call_that_cannot_be_split_is_gathered,
    a_shard_that_the_backward_refuses_is_gathered,
    a_written_input_changes_in_its_own_shards,
    torch_func_reaches_the_shards,
    a_model_trains_as_on_one_device,
    it_compiles_and_casts,
]


def main(rank, store, package):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=4)
    meshes = init_device_mesh("cpu", (4,)), init_device_mesh("cpu", (2, 2))
    spec = spec_from_file_location("case", f"{package}/__init__.py")
    ops = sys.modules["case"] = module_from_spec(spec)
    spec.loader.exec_module(ops)
    with cudagen.emulate():
        for check in CHECKS:
            torch.manual_seed(0)
            check(ops.steps, ops.extras, *meshes)
            print(check.__name__, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
