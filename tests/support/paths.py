"""For tests that compare the C extension with Python."""

from contextlib import contextmanager

import pytest
from hypothesis import strategies as st

from cudagen.runtime import native
from cudagen.runtime.api.composite import CompositeFunction
from cudagen.runtime.api.kernel import Family, Kernel
from cudagen.runtime.dispatch.function import Function
from cudagen.runtime.dispatch.struct_plans import StructPlans
from cudagen.runtime.frameworks.routing import _Routed

needs_extension = pytest.mark.skipif(not native.extension, reason="it is not built")
paths = pytest.mark.parametrize(
    "extension", [pytest.param(True, marks=needs_extension), False], indirect=True
)


@contextmanager
def without_extension():
    """Have Python make and replay the plans of the kernels that are first used here."""
    with pytest.MonkeyPatch.context() as patch:
        if native.extension:
            patch.setattr(native, "extension", None)
            for cls in Kernel, Family, CompositeFunction:
                patch.setattr(cls, "__call__", cls.__call__)
            for cls in Function, _Routed, StructPlans:
                patch.setattr(cls, "__call__", native.PythonBase.__call__)
        yield
    for cls in Kernel, Family, CompositeFunction:
        native.call_natively(cls)


def mostly(usual, odd):
    return st.integers(0, 7).flatmap(lambda roll: usual if roll else odd)


def outcome(cuda, call):
    cuda.launches.clear()
    try:
        call()
    except Exception as error:
        return type(error), str(error), len(cuda.launches)
    (launched,) = cuda.launches
    return launched._replace(native=False)
