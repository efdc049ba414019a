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
