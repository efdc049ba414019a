"""The default tolerances. They need no NumPy, so the sandbox's worker can use them."""

DEFAULT_RTOL = {
    "float64": 1e-9,
    "float32": 1e-4,
    "float16": 4e-3,
    "bfloat16": 2e-2,
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
    "complex128": 1e-9,
    "complex64": 1e-4,
}


def mask_level(largest: float) -> float:
    """Return the magnitude from which an expected value counts as a mask.

    Kernels fill masked places with one huge value, such as -1e4 or -FLT_MAX. Many of
    those would make a tolerance that follows the values' size too wide for the rest.

    Args:
        largest: The largest finite magnitude among the expected values.
    """
    return min(max(largest, 5e3), 1e30)
