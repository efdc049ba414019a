"""Makes the calls of a function's backward kernels, from one call of the function."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from ...runtime.arrays.array import Array
from ...runtime.arrays.dtypes import is_inexact
from ...runtime.backends.cuda.backend import CUDA
from ...runtime.backends.emulated.arrays import numpy_dtype
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.rehearsal import in_full
from ...runtime.frameworks.arguments import flatten, unflatten
from ...runtime.frameworks.gradients import Saved, whole_backward
from ...runtime.frameworks.specialization import Specialization
from ...runtime.types.signature import Args, Kwargs
from ..sandbox.copier import stand_in
from ..sandbox.steps import Rerun


def backward_calls(
    function: Function, args: Args, kwargs: Kwargs, rerun: Rerun
) -> Iterator[tuple[str, Kwargs]]:
    """Run a call, and yield the family and arguments of each of its backward kernels.

    The gradients of its results are random.
    """
    structure, leaves = flatten(args, kwargs)
    described = [CUDA.read(leaf) or leaf for leaf in leaves]
    backward, asking = whole_backward(
        Specialization(function, structure, described), described
    )
    # `asking` also requests optional outputs. Put the caller's own arrays back in it.
    leaves = [leaves[i] if type(v) is Array else v for i, v in enumerate(asking)]
    spec, rng = backward.spec, np.random.default_rng(0)
    args, kwargs = unflatten(spec.structure, leaves)
    call = function.read(args, kwargs, has_driver=True)
    arrays = rerun.results(function, args, kwargs, spec.made)
    results = [arrays[name] for name in spec.result_names]

    def gradient_of(result: Any) -> Array | None:
        array = CUDA.read(result)
        if not (array and is_inexact(array.dtype)):
            return None
        values = rng.standard_normal(tuple(array.shape), "float32")
        return stand_in(
            values.astype(numpy_dtype(str(array.dtype))), cast(int, call.device().id)
        )

    saved: Saved = dict(enumerate([*leaves, *results]))
    saved |= backward.compute(lambda: in_full(call, ()))
    yield from backward.calls(saved, list(map(gradient_of, results)))
