"""For tests that compare the C extension with Python."""

import pytest
from hypothesis import strategies as st

from cudagen.runtime import native

needs_extension = pytest.mark.skipif(not native.extension, reason="it is not built")
paths = pytest.mark.parametrize(
    "extension", [pytest.param(True, marks=needs_extension), False], indirect=True
)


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
