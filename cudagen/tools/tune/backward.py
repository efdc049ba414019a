"""Makes the calls of a function's backward kernels, from one call of the function."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...runtime.arrays.dtypes import is_inexact
from ...runtime.contracts.binding import Binding
from ...runtime.frameworks.gradients import Backward, Saved
from ...runtime.frameworks.specialization import Specialization
from ...runtime.types.signature import Kwargs
from ..sandbox.calls import CopiedArray, CopiedCall, Observation
from ..sandbox.copier import stand_in
from ..sandbox.probing import Judge


def backward_calls(
    spec: Specialization,
    binding: Binding,
    call: CopiedCall,
    seen: Observation,
    ordinal: int,
) -> Iterator[tuple[str, Kwargs]]:
    """Yield each backward kernel's family and arguments, as in a backward pass.

    `seen` is what the forward call did. The incoming gradients are random. The arrays
    are on the host, but disguised as arrays of GPU `ordinal`, so they can only be bound
    and copied.
    """
    judge, rng = Judge(binding.member, None, None), np.random.default_rng(0)
    written = {spec.name_of(index): call.leaves[index] for index in spec.written_floats}
    arrays = {name: call.results[name] for name in spec.made} | written
    results = [
        judge.values_of(name, array, seen.regions[array.region])
        for name, array in arrays.items()
        if isinstance(array, CopiedArray)
    ]
    gradients = [
        (
            rng.standard_normal(each.shape, "float32").astype(each.dtype)
            if is_inexact(each.dtype.name)
            else None
        )
        for each in results
    ]
    wanted = [index for index, dtype in spec.dtypes.items() if is_inexact(dtype)]
    backward = Backward(spec, list(arrays), wanted)

    def placed(values: list[Any]) -> list[Any]:
        return [
            stand_in(v, ordinal) if isinstance(v, np.ndarray) else v for v in values
        ]

    leaves = judge.leaves_of(call)[: spec.leaf_count]
    saved: Saved = dict(enumerate(placed([*leaves, *results])))
    saved |= backward.compute(lambda: binding)
    yield from backward.calls(saved, placed(gradients))
