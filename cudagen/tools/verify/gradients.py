"""Checks a function's backward kernels against finite differences of its forward.

Random weights turn a call's results into one number, the *loss*. The backward kernels
give its gradient, and then for each input:

1. Screen: move every element a little, and compare the change in the loss with what the
   gradient predicts. That takes two calls, and nearly always they agree.
2. If they differ, bisect the moved elements until one is left.
3. Confirm: measure that element's slope with three steps on either side. It is a fault
   only if all six slopes agree, and the gradient differs from them. At a kink or a
   jump, the slopes disagree.

A float16 or bfloat16 forward is too coarse for small steps. So the loss comes from the
family's float32 member, if it has one.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ...runtime.arrays.dtypes import is_inexact
from ...runtime.arrays.views import unwrapped
from ...runtime.dispatch.function import Function
from ...runtime.frameworks.arguments import flatten
from ...runtime.frameworks.gradients import Backward, Gradients
from ...runtime.frameworks.specialization import Specialization
from ...runtime.types.signature import Kwargs
from ..harness.arguments import cloned, with_arrays
from ..harness.comparing import (
    Index,
    Values,
    element,
    epsilon_of,
    first_of,
    jitter,
    largest_of,
    widened,
)
from .findings import GRADIENT, BackwardRefusedError, Finding, UncheckedError
from .running import FaultedError, RefusedError, Run, Runner, accepting

# The steps are not multiples of one another, so that a staircase function cannot give
# the same slope for all three.
_STEPS = 0.37, 1.0, 2.9
_LONGEST_STEP = 0.125  # A longer step could skip over the waves of x + sin(x).
_FEW = 16  # This few elements may all be large, or all lack a slope, by chance.
_MOST_SUSPECTS = 3  # the most elements of one input that go on to step 3
_RELATIVE_ERROR = 0.01  # allowed in a gradient, since fast math approximates
_NARROW = re.compile(r"\.(bf16|f16|tf32|e4m3|e5m2)")
_NARROW_EPSILON = {
    "bf16": 2**-7,
    "f16": 2**-10,
    "tf32": 2**-10,
    "e4m3": 2**-3,
    "e5m2": 2**-2,
}


def check_gradients(
    function: Function, runner: Runner, run: Run, rng: np.random.Generator
) -> None:
    """Raise a `Finding` for a wrong gradient, or UncheckedError if inconclusive."""
    backward = _EmulatedBackward(function, runner, run)
    if backward.lacks:  # The call lacks outputs that a framework would have asked for.
        return
    weights = {name: _weights_for(run.results[name], rng) for name in backward.taken}
    gradients = backward.gradients(weights, run)
    loss, doubts = _Loss(function, runner, run, weights), []
    for keyword, gradient in gradients.items():
        try:
            _InputCheck(backward, loss, keyword, gradient, rng).run()
        except UncheckedError as error:
            doubts.append(error)
    if doubts:
        raise doubts[0]


def _weights_for(result: Values, rng: np.random.Generator) -> Values:
    """Return a random gradient for a result, with zeros where it is not finite."""
    weights = rng.uniform(0.5, 1, result.shape) * rng.choice([-1, 1], result.shape)
    return np.asarray(weights * np.isfinite(widened(result))).astype(result.dtype)


class _EmulatedBackward(Backward):
    """The backward pass of one call, as a framework would run it."""

    skips_copies = False

    def __init__(self, function: Function, runner: Runner, run: Run) -> None:
        structure, self._leaves = flatten((), _for_family(function, run))
        read = run.member.overload.build.backend.read
        try:
            spec = Specialization(
                function, structure, [read(v) or v for v in self._leaves]
            )
        except TypeError as error:
            raise UncheckedError(f"gradients, since {error}") from None
        if any("complex" in str(dtype) for dtype in spec.dtypes.values()):
            raise UncheckedError("the gradients of complex arrays")
        self._names = spec.result_names
        floats = [leaf for leaf, dtype in spec.dtypes.items() if is_inexact(dtype)]
        super().__init__(spec, self._names, floats)
        self._runner, self._forward = runner, run
        self.taken = [self._names[index] for index in sorted(self._taken_results)]
        self.taken = [
            n
            for n in self.taken
            if n in run.results and is_inexact(run.results[n].dtype.name)
        ]
        self._givers: dict[int, tuple[Run, str]] = {}

    def gradients(
        self,
        weights: Mapping[str, Values],
        run: Run,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Values]:
        """Return the gradients by keyword. With `rng`, saved arrays are jittered."""
        results = [
            run.values(name) if name in run.arrays else None for name in self._names
        ]
        values = [*self._leaves, *results]
        if rng:
            values = [
                jitter(v, rng) if isinstance(v, np.ndarray) else v for v in values
            ]
        saved = self.compute(lambda: run.binding) | dict(enumerate(values))
        shapes = [unwrapped(self._leaves[leaf]).shape for leaf in self.wanted]
        try:
            found = self.run(
                saved,
                [weights.get(name) for name in self._names],
                shapes,
                lambda index: np.zeros_like(results[index]),
                lambda array: array,  # Every call runs on copies.
            )
        except ValueError as error:  # for a gradient of the wrong shape
            raise Finding(
                GRADIENT, f"has a wrong backward: {error}", "Correct it", run
            ) from None
        operands = run.member.operands
        return {
            operands[self.spec.name_of(leaf)].keyword: g for leaf, g in found.items()
        }

    def giver_of(self, keyword: str) -> tuple[Run, str]:
        """Return the backward call that computed a gradient, and that output's name."""
        leaf = self.spec.arguments[self._forward.member.operand_for(keyword).name].leaf
        assert leaf is not None
        return self._givers[leaf]

    def _call(self, function: Function, step: Any, kwargs: Kwargs) -> Gradients:
        kwargs = {**kwargs, **self._options_for(step)}
        try:
            run = self._runner.run(
                accepting(function, kwargs)[0], kwargs, continues=True
            )
        except RefusedError:
            raise BackwardRefusedError(
                f"some gradients, as {function.display_name} refuses some calls"
            ) from None
        except NotImplementedError:
            raise UncheckedError(
                f"some gradients, as {function.display_name} cannot be emulated"
            ) from None
        except FaultedError as error:
            finding = Finding.of(error)
            finding.problem = (
                f"has a backward, {error.run.member.name}, that {finding.problem}"
            )
            raise finding from None
        names = [each.name for each in run.member.outputs]
        self._givers |= {
            leaf: (run, name) for leaf, name in zip(step.gives, names, strict=True)
        }
        return [run.values(name) if name in run.arrays else None for name in names]


def _for_family(function: Function, run: Run) -> Kwargs:
    """Return a call's arguments, with the `dtype=` that its family may need."""
    if function.takes_dtype and run.outputs:
        return {"dtype": run.arrays[run.outputs[0]].dtype, **run.kwargs}
    return run.kwargs


class _Loss:
    """The weighted sum of a call's results, as a function of one input.

    Attributes:
        forward: The call whose gradients are being checked.
        base: The same call, in float32 if it was narrower and a member takes that.
        epsilon: The precision of `base`.
    """

    def __init__(
        self,
        function: Function,
        runner: Runner,
        run: Run,
        weights: Mapping[str, Values],
    ) -> None:
        self._runner, self.forward, self.base, self.weights = runner, run, run, weights
        if _epsilon_of(run) > 1e-6:
            kwargs = {
                k: with_arrays(v, _in_float32)
                for k, v in _for_family(function, run).items()
            }
            kwargs |= {"dtype": "float32"} if function.takes_dtype else {}
            with suppress(RefusedError, FaultedError, NotImplementedError, TypeError):
                self.base = runner.run(
                    accepting(function, kwargs)[0], kwargs, finds_races=False
                )
        self.epsilon = _epsilon_of(self.base)

    def change(self, keyword: str, values: Values) -> tuple[float, float]:
        """Return the loss's change, and its noise, if one input takes `values`."""

        def replaced(array: Values) -> Values:
            copy = cloned(array)
            copy[...] = values
            return copy

        kwargs = {
            **self.base.kwargs,
            keyword: with_arrays(self.base.kwargs[keyword], replaced),
        }
        try:
            results = self._runner.run(
                self.base.member, kwargs, finds_races=False
            ).results
        except (RefusedError, FaultedError):  # The step has left what @assume allows.
            return np.nan, np.nan
        change = squares = 0.0
        with np.errstate(all="ignore"):
            for name, weights in self.weights.items():
                before, after, weights = map(
                    widened, (self.base.results[name], results[name], weights)
                )
                is_moved = (before != after) & (weights != 0)
                change += ((after - before) * weights)[is_moved].sum()
                squares += (before[is_moved] ** 2).sum()
        return float(change), float(self.epsilon * np.sqrt(squares))


def _in_float32(array: Values) -> Values:
    is_narrow = is_inexact(array.dtype.name) and array.itemsize < 4
    return array.astype(np.float32) if is_narrow else array


def _epsilon_of(run: Run) -> float:
    """Return the precision of a call's narrowest arrays or instructions."""
    dtypes = (each.dtype for each in map(run.values, run.arrays))
    found = [epsilon_of(each) for each in dtypes if is_inexact(each.name)]
    for launch in run.launches():
        routines = launch.kernel.translated.routines.values()
        opcodes = " ".join(
            {i.opcode for each in routines for i in each.function.instructions}
        )
        found += (_NARROW_EPSILON[each] for each in _NARROW.findall(opcodes))
        found += [2**-23] if ".f32" in opcodes else []
    return max(found, default=2**-23)


class _InputCheck:
    """Checks the gradient of one input, by the three steps above."""

    def __init__(
        self,
        backward: _EmulatedBackward,
        loss: _Loss,
        keyword: str,
        gradient: Values,
        rng: np.random.Generator,
    ) -> None:
        self._backward = backward
        self._loss = loss
        self._keyword = keyword
        self._rng = rng
        self._input = unwrapped(loss.base.kwargs[keyword])
        self._dtype, self._gradient = gradient.dtype, widened(gradient)
        self._values = widened(self._input)
        self._own_epsilon = _epsilon_of(backward.giver_of(keyword)[0])

    def run(self) -> None:
        values, gradient = self._values, self._gradient
        is_repeated = any(
            n > 1 and not s
            for n, s in zip(values.shape, self._input.strides, strict=True)
        )
        is_open = np.asarray(np.isfinite(values))
        if is_repeated or not is_open.any():
            return
        sizes = np.where(is_open, abs(values), 0)
        # This step balances the error of rounding against that of curvature.
        share = min(self._loss.epsilon ** (1 / 3) / 2, 1 / 16)
        steps = np.maximum(sizes, np.median(sizes) / 2 or 1) * share
        self._step = np.minimum(steps, _LONGEST_STEP)
        is_open &= self._step >= 4 * epsilon_of(self._input.dtype) * sizes
        self._direction = self._step * _weights_for(np.zeros(values.shape), self._rng)
        finite = gradient[np.isfinite(gradient)]
        self._typical = float(np.median(abs(finite))) if finite.size else 0.0
        suspect = first_of(is_open & ~np.isfinite(gradient))
        is_open = np.asarray(is_open & np.isfinite(gradient))
        results = (self._loss.base.results[name] for name in self._loss.weights)
        if suspect is not None and all(
            np.isfinite(widened(each)).all() for each in results
        ):
            self._confirm(suspect, is_open)
        if not is_open.any() and values.size > _FEW:
            raise UncheckedError("the gradients of some large values")
        for _ in range(_MOST_SUSPECTS):
            if (suspect := self._suspect(is_open)) is None:
                break
            self._confirm(suspect, is_open)
            is_open[suspect] = False
        if self._loss.epsilon > 1e-6:
            raise UncheckedError(
                "small errors in gradients, as no member computes in float32"
            )

    def _moved(self, shift: Values) -> tuple[float, float, Values]:
        """Return the change in the loss, its noise, and the shift as it was rounded."""
        with np.errstate(all="ignore"):
            values = np.asarray(self._values + shift).astype(self._input.dtype)
            actual = np.where(shift != 0, widened(values) - self._values, 0)
        return *self._loss.change(self._keyword, values), actual

    def _excess(self, chosen: Values) -> float:
        """Move some elements both ways. Return the gradient's error, or 0 if small."""
        shift = np.where(chosen, self._direction, 0)
        (up, noise, ahead), (down, _, behind) = self._moved(shift), self._moved(-shift)
        terms = np.where(chosen, self._gradient, 0) * (ahead - behind)
        error = abs(up - down - terms.sum())
        allowed = 8 * noise + max(1e-3, 2 * self._own_epsilon) * np.sqrt(
            (terms**2).sum()
        )
        return float(error) if error > allowed else 0.0

    def _suspect(self, is_open: Values) -> Index | None:
        """Bisect to find an element that may have a wrong gradient."""
        places = np.flatnonzero(is_open)

        def excess(some: Values) -> float:
            chosen = np.zeros(is_open.shape, bool)
            chosen.flat[some] = True
            return self._excess(chosen)

        if not (places.size and (whole := excess(places))):
            return None
        while places.size > 1:
            first, second = np.array_split(places, 2)
            # The errors add up, so any error that is not in one half is in the other.
            part = excess(first)
            places, whole = (
                (first, part) if part > whole / 3 else (second, whole - part)
            )
        return tuple(map(int, np.unravel_index(places[0], is_open.shape)))

    def _confirm(self, index: Index, is_open: Values) -> None:
        slopes, noises = [], []
        for step in (sign * each for each in _STEPS for sign in (1, -1)):
            shift = np.zeros(self._values.shape)
            shift[index] = step * self._step[index]
            change, noise, actual = self._moved(shift)
            if not actual[index]:
                return
            slopes.append(change / actual[index])
            noises.append(noise / abs(actual[index]))
        slope, given = float(np.mean(slopes[:4])), float(self._gradient[index])
        if not abs(slope) < largest_of(self._dtype) / 4:
            return
        if not np.ptp(slopes) <= abs(slope) / 2:  # The six slopes disagree.
            return
        allowed = 3 * np.ptp(slopes) + 4 * np.median(noises)
        relative = max(_RELATIVE_ERROR, 4 * self._own_epsilon)
        allowed += relative * (abs(slope) + self._typical) + 4 * self._own_epsilon
        if abs(given - slope) <= allowed or abs(
            given - slope
        ) <= allowed + self._instability(index):
            return
        if not any(slopes) and not self._has_slope(is_open):
            return
        giver, name = self._backward.giver_of(self._keyword)
        problem = (
            f"has a wrong gradient: {giver.member.name} gives {element(name, index)} ="
            f" {given:.4g}, but finite differences give {slope:.4g} at"
            f" {element(self._keyword, index)} = {self._values[index]:.4g}"
        )
        cure = f"Correct {giver.member.overload.family}, or the forward"
        raise Finding(GRADIENT, problem, cure, giver, site=giver.site_of_store(name))

    def _instability(self, index: Index) -> float:
        """Return how much a gradient changes when the saved arrays are jittered."""
        loss = self._loss
        again = (
            self._backward.gradients(loss.weights, loss.forward, self._rng)
            for _ in range(4)
        )
        gaps = [
            abs(widened(each[self._keyword])[index] - self._gradient[index])
            for each in again
        ]
        return 4 * float(np.nan_to_num(max(gaps)))

    def _has_slope(self, is_open: Values) -> bool:
        """Return whether the loss has a true slope anywhere.

        A staircase, such as rounding, has none. Its backward gives a made-up gradient
        on purpose.
        """
        shift = np.where(is_open, self._direction, 0)
        near, far = (self._moved(shift * each)[0] / each for each in _STEPS[:2])
        if near and abs(near - far) < abs(near) / 8:
            return True
        if is_open.sum() > _FEW:
            raise UncheckedError(
                f"the gradient of {self._keyword}, as small changes have no effect"
            )
        return False
