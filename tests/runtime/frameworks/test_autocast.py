"""What `torch.autocast` casts, and what it leaves."""

import pytest


@pytest.fixture
def built(build, device):
    return build("steps", "--no-cubin")


@pytest.fixture
def extras(package):
    return package.extras


@pytest.fixture
def ones(torch, device):
    def ones(dtype, *shape, grad=False):
        options = {"dtype": getattr(torch, dtype), "device": device}
        return torch.ones(shape, requires_grad=grad, **options)

    return ones


@pytest.fixture
def autocast(torch, device):
    return lambda dtype="bfloat16": torch.autocast(device, getattr(torch, dtype))


def name(tensor):
    return str(tensor.dtype).removeprefix("torch.")


@pytest.mark.plans
@pytest.mark.parametrize(
    ("dtypes", "result"),
    [
        ("bfloat16 float32", "float32"),
        ("bfloat16 bfloat16", "bfloat16"),
        ("float32 float32", "float32"),
        ("float16 bfloat16", "float32"),
        ("float16 float16", "bfloat16"),  # No member takes float16.
    ],
)
def test_a_call_that_does_not_fit_is_cast(
    torch, package, ones, autocast, dtypes, result
):
    first, second = dtypes.split()
    x, weight = ones(first, 3, 4, grad=True), ones(second, 4, grad=True)
    for _ in range(2):
        with autocast():
            assert name(package.steps.scale(x.detach(), weight.detach())) == result
            y = package.steps.scale(x, weight)
        dx, dweight = torch.autograd.grad(y.sum(), (x, weight))
        assert (name(y), name(dx), name(dweight)) == (result, first, second)
        assert (dweight == 3).all()
    if result not in (first, second) or first != second:
        with pytest.raises(TypeError, match="no member fits"):
            package.steps.scale(x, weight)


@pytest.mark.plans
def test_a_contract_may_name_the_dtype(extras, ones, autocast):
    x, gain = ones("float32", 4), ones("float32")
    for tracked in False, False, True, True:
        x.requires_grad_(tracked)
        assert name(extras.low(x, gain)) == "float32"
        assert name(extras.wide(x.bfloat16())) == "bfloat16"
        for dtype in "bfloat16", "float16":
            with autocast(dtype):
                assert name(extras.low(x, gain)) == dtype
                assert name(extras.low(x.bfloat16(), gain)) == dtype
                assert name(extras.wide(x.bfloat16())) == "float32"


@pytest.mark.plans
def test_a_cast_after_which_nothing_fits_is_not_made(extras, ones, autocast):
    for grad in False, True:
        with autocast():
            for n, dtype in [(9, "bfloat16"), (8, "float32")] * 2:
                assert name(extras.wide(ones("bfloat16", n, grad=grad))) == dtype
                assert name(extras.wide(ones("float32", n, grad=grad))) == dtype


def test_some_inputs_are_never_cast(torch, package, extras, ones, autocast):
    narrow, wide = ones("bfloat16", 4), ones("float32", 4)
    with autocast():
        extras.add_to(narrow, wide)  # The written input decides.
        assert (narrow == 2).all()
        assert name(extras.low(wide, wide[0], y=wide.clone())) == "float32"
        assert name(extras.low_twice(wide, wide[0])) == "float32"
        assert name(extras.low_twice(narrow, narrow[0])) == "float32"
        for call in (
            lambda: package.steps.scale(narrow, wide, y=wide.clone()),
            lambda: package.steps.scale(narrow, wide.double()),
            lambda: extras.add_to(wide.half(), wide),
        ):
            with pytest.raises(TypeError):
                call()
        x = (wide / 3).requires_grad_()
        y = extras.low(x, wide[0], y=wide.clone())
        assert torch.autograd.grad(y, x, x)[0].equal(x)


def test_a_compiled_call_is_cast(torch, package, extras, ones, autocast, compiled):
    def function(x, weight):
        return package.steps.scale(extras.low(x, weight[0].detach()), weight)

    function = compiled(function, dynamic=True)
    for rows in 3, 5:
        x, weight = ones("float32", rows, 4, grad=True), ones("float32", 4, grad=True)
        with autocast():
            y = function(x / 3, weight)
        assert y.equal((x / 3).bfloat16().float())
        assert (torch.autograd.grad(y.sum(), x)[0] == 1 / 3).all()
    assert function.counter.frame_count == 1


@pytest.mark.plans
def test_with_nothing_to_cast_a_call_keeps_its_plan(
    torch, driver, extras, ones, autocast, monkeypatch
):
    from cudagen.runtime import native

    if native.extension:
        pytest.skip("the extension does not take a tensor on the CPU for one on a GPU")
    x, gain = ones("bfloat16", 4), ones("float32")
    with autocast():
        for tracked in False, True:
            extras.low(x.requires_grad_(tracked), gain)
        monkeypatch.setattr("cudagen.runtime.frameworks.routing._route_for", None)
        for tracked in False, True:
            assert extras.low(x.requires_grad_(tracked), gain).equal(x)


def test_explain_describes_the_cast_call(package, extras, ones, autocast):
    x, weight = ones("bfloat16", 3, 4), ones("float32", 4)
    with autocast():
        assert package.steps.scale.explain(x, weight).outputs["y"][1] == "float32"
        assert extras.low.explain(weight, weight[0]).outputs["y"][1] == "bfloat16"
