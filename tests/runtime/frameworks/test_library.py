"""The library's functions as operators. Their numbers are tested in tests/kernels."""

import importlib
import inspect

import pytest

MODULES = "basics", "binary", "blas", "compare", "reduce", "rows", "unary"
NUMBERS = {"a": 2.0, "value": 3.0, "eps": 1e-3}
NOT_DIFFERENTIABLE = {"basics", "blas", "compare", "reduce.min", "reduce.max"}


def functions_of(module):
    found = vars(importlib.import_module(f"generated.{module}")).items()
    return {
        name: each
        for name, each in found
        if hasattr(each, "explain")
        and "dout" not in inspect.signature(each).parameters
        and not name.endswith(("_parts", "_totals"))
    }


@pytest.mark.parametrize("module", MODULES)
def test_opcheck(torch, device, module):
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            calls.append((operator, args))
            return operator(*args)

    for name, function in functions_of(module).items():
        has_gradient = not {module, f"{module}.{name}"} & NOT_DIFFERENTIABLE
        calls, kwargs = [], {"dtype": torch.float16} if name == "cast" else {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is not parameter.KEYWORD_ONLY:
                shape = [8] if parameter.name in ("weight", "bias") else [3, 8]
                tensor = (
                    torch.rand(shape, device=device)
                    .add(0.5)
                    .requires_grad_(has_gradient)
                )
                kwargs[parameter.name] = NUMBERS.get(parameter.name, tensor)
        with Recorder():
            function(**kwargs)
        (call,) = [each for each in calls if each[0].namespace == "cudagen"]
        assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}, name
