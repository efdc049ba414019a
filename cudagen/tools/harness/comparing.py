"""Compares results on the host."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from ...runtime.arrays.dtypes import is_inexact
from .arguments import cloned, with_arrays
from .tolerances import DEFAULT_RTOL, mask_level

Values = NDArray[Any]
Index = tuple[int, ...]

_finfo: Any = ml_dtypes.finfo  # NumPy's own `finfo` lacks bfloat16.


def widened(values: Values) -> Values:
    """Convert floats to float64 and complex to complex128; leave other dtypes."""
    if not is_inexact(values.dtype.name):
        return values
    with np.errstate(invalid="ignore"):  # for a signalling NaN
        return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def fields_of(name: str, values: Values) -> dict[str, Values]:
    """Split records into one array per field, so that padding is not compared."""
    if not values.dtype.names:
        return {name: values}
    parts = (
        fields_of(f"{name}.{field}", values[field]) for field in values.dtype.names
    )
    return {key: array for part in parts for key, array in part.items()}


def first_of(flags: Values) -> Index | None:
    """Return the index of the first flag that is set, or None."""
    if not flags.any():
        return None
    return tuple(map(int, np.unravel_index(flags.argmax(), flags.shape)))


def element(name: str, index: Index) -> str:
    """Spell an element, as in `y[2, 3]`."""
    return f"{name}{list(index) or ''}"


def differs_at(a: Values, b: Values) -> Index | None:
    """Return where two arrays first differ in their bits, or None."""
    raw = f"V{a.itemsize}"
    return first_of(np.asarray(a.view(raw) != b.view(raw)))


def mismatch_at(
    actual: Values,
    expected: Values,
    rtol: float | None,
    atol: float | None,
    slack: Any = 0.0,
) -> Index | None:
    """Return the first index that is off by more than `atol + rtol * abs(expected)`.

    `slack` is added to that tolerance, and is the only tolerance for integers. By
    default `atol` is `rtol` times the geometric mean of the expected magnitudes. A
    sum that cancels to near zero has as large an error as its neighbours, so `rtol`
    alone would be too strict for it. An outlier hardly moves a geometric mean.
    """
    if not is_inexact(actual.dtype.name):
        differs = np.asarray(actual != expected)
        if np.any(slack):
            gaps = abs(actual.astype(np.float64) - expected.astype(np.float64))
            differs = np.asarray(differs & ~((gaps <= slack) & (np.asarray(slack) > 0)))
        return first_of(differs)
    with np.errstate(all="ignore"):
        rounded, got = widened(expected.astype(actual.dtype)), widened(actual)
        rtol = DEFAULT_RTOL.get(actual.dtype.name, 0.5) if rtol is None else rtol
        if atol is None:
            sizes = abs(rounded[np.isfinite(rounded) & (rounded != 0)])
            sizes = sizes[sizes < mask_level(float(sizes.max(initial=0)))]
            atol = rtol * float(np.exp(np.log(sizes).mean())) if sizes.size else 0.0
        is_close = abs(got - rounded) <= atol + rtol * abs(rounded) + slack
        is_close &= np.isfinite(rounded) | (np.asarray(slack) == np.inf)
        is_same = (got == rounded) | np.isnan(got) & np.isnan(rounded)
        return first_of(np.asarray(~(is_close | is_same)))


def epsilon_of(dtype: np.dtype[Any]) -> float:
    """Return the gap between 1 and the next float of a dtype."""
    return float(_finfo(dtype).eps)


def largest_of(dtype: np.dtype[Any]) -> float:
    """Return the largest finite float of a dtype."""
    return float(_finfo(dtype).max)


def jitter(
    values: Values, rng: np.random.Generator, like: np.dtype[Any] | None = None
) -> Values:
    """Perturb floats at random, by about as much as a kernel's own rounding does.

    `like` is their original dtype, if they have been widened.
    """
    dtype = like or values.dtype
    if not is_inexact(dtype.name):
        return values
    size = max(DEFAULT_RTOL.get(dtype.name, 0) / 64, epsilon_of(dtype))
    with np.errstate(all="ignore"):
        moved = widened(values) * (1 + rng.uniform(-size, size, values.shape))
    return np.asarray(moved).astype(values.dtype)


def jittered(kwargs: Mapping[str, Any], rng: np.random.Generator) -> dict[str, Any]:
    """Return copies of arguments, with the same layouts, whose floats are jittered."""

    def change(array: Any) -> Values:
        copy = cloned(array)
        copy[...] = jitter(copy, rng)
        return copy

    return {keyword: with_arrays(value, change) for keyword, value in kwargs.items()}


def spread_of(samples: Sequence[Values]) -> Any:
    """Return each element's extra tolerance, from how it varies over jittered runs."""
    if not samples or samples[0].dtype.name.startswith("void"):
        return 0.0
    with np.errstate(all="ignore"):
        first, *others = (widened(each) + 0.0 for each in samples)
        gaps = [
            np.where(
                (each == first) | np.isnan(each) & np.isnan(first), 0, abs(each - first)
            )
            for each in others
        ]
        return 8 * np.nan_to_num(
            np.max([np.zeros(first.shape), *gaps], axis=0), nan=np.inf, posinf=np.inf
        )
