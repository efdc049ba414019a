"""Makes a call that torch must see, through the handler that torch's adapter named."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from ...arrays.torch import AUTOCAST, AUTOGRAD, DISPATCHER, TRANSFORM
from ...dispatch.function import Function
from ..arguments import Leaves, Structure, unflatten
from ..gradients import Backward
from ..routing import routed
from ..specialization import Specialization, specialize
from . import autograd, operators
from .library import Tensor, adapter, torch
from .shapes import abstract
from .tracked_plans import tracked_plan


def call(function: Function, structure: Structure, leaves: Leaves, handler: str) -> Any:
    """Make a call with the part of torch that must see it first."""
    if handler is AUTOCAST:
        return _under_autocast(function, structure, leaves)
    return _uncast(specialize(function, structure, leaves, abstract), leaves, handler)


def _under_autocast(function: Function, structure: Structure, leaves: Leaves) -> Any:
    from . import autocast  # Only mixed precision needs it.

    casts, is_for_these_sizes = autocast.choice_for(function, structure, leaves)
    leaves = autocast.with_casts(leaves, casts)
    args, kwargs = unflatten(structure, leaves)
    if casts and not is_for_these_sizes:
        return routed(function)(*args, **kwargs)  # Nothing more will be cast.
    handler = adapter.handler_after_casts(leaves)
    if not (handler or is_for_these_sizes):
        return function.slow_path(*args, **kwargs)
    spec = specialize(function, structure, leaves, abstract)
    if not handler:
        return spec.result(leaves, spec.run(*leaves))
    return _uncast(spec, leaves, handler, may_plan=not is_for_these_sizes)


def _uncast(
    spec: Specialization, leaves: Leaves, handler: str, may_plan: bool = True
) -> Any:
    """Make a call whose inputs have the dtypes that the kernel will get."""
    if handler is TRANSFORM:
        return _transformed(spec, leaves)
    if handler is not AUTOGRAD and _has_dtensor(leaves):
        from .dtensors import call_on_shards  # It imports torch.distributed.

        with torch._C._DisableAutocast():
            return call_on_shards(spec, leaves, routed(spec.function))
    count = len(leaves)
    if handler is AUTOGRAD or (spec.absent and spec.backward_kernels):
        plain = autograd.backward_for(spec, leaves)
        backward, leaves = autograd.with_outputs_for(plain, leaves)
        spec = backward.spec
    if handler is DISPATCHER:
        return spec.result(leaves, operators.dispatch_function(spec, leaves))
    made = autograd.track(backward, spec.run, leaves)
    # A plan can add an argument that asks for an output, but cannot replace one.
    if may_plan and len(leaves) - count == len(plain.lacks):
        guards = adapter.autocast_guards(leaves[backward.wanted[0]])
        key = plain, *(state for _, state in guards)
        retry = partial(_under_autocast, spec.function, spec.structure)
        plan = partial(tracked_plan, backward, leaves, count, guards, retry)
        spec.function.plans.learn_once(key, plan)
    return spec.result(leaves, made)


def _has_dtensor(leaves: Leaves) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(leaf, dtensor) for leaf in leaves)


def _transformed(spec: Specialization, leaves: Leaves) -> Any:
    """Make a call under torch.func, where any input may turn out to need a gradient."""
    whole = spec
    if spec.absent and (lacks := Backward(spec, spec.made, list(spec.dtypes)).lacks):
        structure, leaves = spec.asking_for(lacks, leaves)
        whole = specialize(spec.function, structure, leaves, abstract)
    made = autograd.transform(whole, _runner_below_transforms(whole), leaves)
    return spec.result(leaves, [made[whole.made.index(name)] for name in spec.made])


def _runner_below_transforms(spec: Specialization) -> autograd.Run:
    """Return the function to run once torch.func has unwrapped the tensors."""

    def run(*leaves: Any) -> Sequence[Tensor]:
        if _has_dtensor(leaves):
            from .dtensors import run_on_shards  # It imports torch.distributed.

            return run_on_shards(spec, leaves, run, spec.made)
        if adapter.is_intercepted(leaves):
            return operators.dispatch_function(spec, leaves)
        # A wrapper may have hidden a ZeroTensor.
        return spec.run(*map(autograd.materialize, leaves))

    return run
