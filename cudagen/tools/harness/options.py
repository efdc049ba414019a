"""Checks the numbers among the keywords of `tune` and `verify`."""

from numbers import Integral, Real

from ...runtime.errors import describe


def check_options(tool: str, **options: float | None) -> None:
    """Raise TypeError or ValueError if a numeric option has a wrong type or value."""
    for name, value in options.items():
        if value is None:
            continue
        is_whole = name in ("budget", "seed")
        kind, noun = (Integral, "an integer") if is_whole else (Real, "a number")
        if not isinstance(value, kind):
            raise TypeError(
                f"cudagen.{tool}: {name} takes {noun} but got {describe(value)}"
            )
        may_be_zero = name in ("rtol", "atol", "seed")
        if not (value > 0 or (value == 0 and may_be_zero)):
            allowed = "0 or more" if may_be_zero else "positive"
            raise ValueError(
                f"cudagen.{tool}: {name} must be {allowed} but got {value}"
            )
