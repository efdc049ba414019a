"""A tensor reaches a kernel only if its memory holds its values, planned or not."""

import random

import pytest

import cudagen

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def ops(build_here):
    return build_here("overlap").load().shared


def freed(torch, x):
    whole = x.clone()
    view = whole[1:]
    whole.untyped_storage().resize_(0)
    return view


def negated(torch, x):
    return torch.complex(x, x).conj().imag.as_strided(x.shape, (1,), 0)


def in_inference_mode(torch, x):
    with torch.inference_mode():
        return x.clone()


# Each turns a plain tensor into one that no kernel can take.
WITHOUT_MEMORY = {
    "freed": freed,
    "zero": lambda torch, x: torch._efficientzerotensor(x.shape, device="cuda")[1:],
    "functional": lambda torch, x: torch._to_functional_tensor(x)[1:],
    "sparse": lambda torch, x: x.to_sparse(),
    "compressed": lambda torch, x: x[None].to_sparse_csr(),
    "nested": lambda torch, x: torch.nested.nested_tensor([x, x[1:]]),
    "on the host": lambda torch, x: x.cpu(),
}
WITH_MEMORY = {
    "plain": lambda torch, x: x,
    "offset": lambda torch, x: x[1:],
    "empty": lambda torch, x: x[1:1],
    "one": lambda torch, x: x[1:2],
    "gaps": lambda torch, x: x[::2],
    "expanded": lambda torch, x: x[:1].expand(len(x)),
    "windows": lambda torch, x: x.unfold(0, 2, 1)[:, 1],
    "negated": negated,
    "negated with gaps": lambda torch, x: torch.complex(x, x).conj().imag,
    "parameter": lambda torch, x: torch.nn.Parameter(x, requires_grad=False),
    "inference": in_inference_mode,
    "reinterpreted": lambda torch, x: x.view(torch.int32).view(torch.float32),
}


def outcomes(torch, ops, x):
    """Return what a call and a launch each give, or the kind of error they raise."""

    def launch():
        out = torch.zeros(x.numel(), device="cuda")
        ops.reversed.forall(x.numel())(x.numel(), x, out)
        return out

    found = []
    for run in lambda: ops.reversed(x), launch:
        try:
            found.append(run().tolist())
        except (TypeError, ValueError) as error:
            found.append(type(error))
    return found


def test_cold_and_planned_calls_agree(torch, ops):
    rng, makers = random.Random(0), WITH_MEMORY | WITHOUT_MEMORY
    for name in rng.sample([*makers] * 4, 4 * len(makers)):
        plain = torch.arange(1.0, rng.randrange(4, 300), device="cuda")
        x = makers[name](torch, plain)
        with cudagen.profile():  # Within a profile, there are no plans.
            cold = outcomes(torch, ops, x)
        for _ in range(3):
            outcomes(torch, ops, plain)
        assert outcomes(torch, ops, x) == outcomes(torch, ops, x) == cold, name
        if name in WITHOUT_MEMORY:
            assert cold == [TypeError, TypeError], name
        else:
            right = x.resolve_neg().flip(0).tolist()
            is_direct = x.is_contiguous() and not x.is_neg()
            assert cold == [right, right if is_direct else ValueError], name


def test_a_view_under_functionalize(torch, ops):
    x, out = torch.ones(2, 9, device="cuda")
    for _ in range(3):
        ops.reversed(x), ops.reversed[1, 8](8, x, out)
    for run in ops.reversed, lambda view: ops.reversed[1, 8](8, view, out):
        with pytest.raises(
            (TypeError, RuntimeError), match=r"no memory|[Ff]unctionaliz"
        ):
            torch.func.functionalize(lambda x, run=run: run(x[1:]))(x)
    torch.cuda.synchronize()
