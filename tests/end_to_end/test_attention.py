"""The attention example, against torch and JAX. `make verify` looks for its faults."""

import shutil
from functools import cache

import pytest
from support.trees import REPOSITORY, Tree

import cudagen


@pytest.fixture(scope="module")
def built_for(tmp_path_factory):
    @cache
    def build(arch):
        tree = Tree(tmp_path_factory.mktemp("attention"), arch)
        example = REPOSITORY / "examples/attention"
        shutil.copytree(example, tree.root, dirs_exist_ok=True)
        result = tree.command()
        assert (result.status, "warning" in result.text) == (0, False), result.text
        return tree

    return build


@pytest.mark.parametrize(("framework", "cases"), [("torch", 4), ("jax", 2)])
@pytest.mark.parametrize(
    "is_emulated",
    [
        pytest.param(True, id="emulated"),
        pytest.param(False, id="gpu", marks=pytest.mark.gpu),
    ],
)
def test_it_matches_the_frameworks_own(built_for, is_emulated, framework, cases):
    pytest.importorskip(framework)
    tree = built_for("80" if is_emulated else None)
    result = tree.python("compare.py", framework, CUDAGEN_EMULATE=str(int(is_emulated)))
    assert (result.status, result.text.count("relative error")) == (
        0,
        cases,
    ), result.text


def test_lse_is_right_and_differentiable_under_autocast_and_vmap(torch, built_for):
    attend = built_for("80").load().attention.attend
    torch.manual_seed(0)
    qkv = torch.randn(3, 2, 1, 67, 64).half().float().requires_grad_()
    weights = torch.randn(2, 1, 67)
    q, k, v = qkv
    future = torch.ones(67, 67, dtype=torch.bool).triu(1)
    wanted = (-0.2 * q @ k.mT).masked_fill(future, -torch.inf).logsumexp(-1)
    (wanted_gradient,) = torch.autograd.grad(wanted, qkv, weights)

    with cudagen.emulate():
        with torch.autocast("cpu", torch.float16):
            out, lse = torch.vmap(attend)(q, k, v, scale=-0.2, lse=True)
        (gradient,) = torch.autograd.grad(lse, qkv, weights)
    assert out.dtype == torch.float16
    torch.testing.assert_close(lse, wanted)
    torch.testing.assert_close(gradient, wanted_gradient, rtol=2e-3, atol=2e-3)
