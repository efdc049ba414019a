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
from ...runtime.frameworks.arguments import Leaves, Structure, flatten, unflatten
from ...runtime.frameworks.gradients import Backward, Saved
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
    leaves: Leaves
    structure, leaves = flatten(args, kwargs)
    backward = _backward_of(function, structure, leaves)
    if backward.lacks:
        structure, leaves = backward.spec.asking_for(backward.lacks, leaves)
        backward = _backward_of(function, structure, leaves)
    spec, rng = backward.spec, np.random.default_rng(0)
    args, kwargs = unflatten(structure, leaves)
    call = function.read(args, kwargs, has_driver=True)
    arrays = rerun.results(function, args, kwargs, spec.made)
    results = [arrays[name] for name in _result_names(spec)]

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


def _backward_of(function: Function, structure: Structure, leaves: Leaves) -> Backward:
    spec = Specialization(
        function, structure, [CUDA.read(leaf) or leaf for leaf in leaves]
    )
    wanted = [index for index, dtype in spec.dtypes.items() if is_inexact(dtype)]
    return Backward(spec, _result_names(spec), wanted)


def _result_names(spec: Specialization) -> list[str]:
    return [*spec.made, *map(spec.name_of, spec.written_floats)]
