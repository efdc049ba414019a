"""The runtime knows a dtype by its NumPy name. These functions work on such names."""

import re

DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float4_e2m1fn_x2"),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
)


def name_of(display_name: str, dtype: object) -> str | None:
    """Name a torch or NumPy dtype, a scalar type such as `cupy.half`, or a string."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.").rstrip("_")
    if dtype is not None and name not in DTYPES:
        raise TypeError(
            f"{display_name}: {dtype!r} is not a dtype; pass one such as 'float16'"
        )
    return None if dtype is None else name


def item_size(dtype: str) -> int:
    """Return the bytes in one element.

    The first number in a name counts bits, as in "float32". If the name starts with the
    number, as in "12-byte record", it counts bytes.
    """
    number = re.search(r"\d+", dtype)
    if not number:
        return 1
    size = int(number[0]) // 8 if number.start() else int(number[0])
    return max(size, 1)


def is_inexact(dtype: str | None) -> bool:
    """Return whether a dtype is floating or complex, and so can have a gradient."""
    return "float" in str(dtype) or "complex" in str(dtype)


def is_real(dtype: str | None) -> bool:
    """Return whether each element is one real number, which can be compared."""
    return dtype in DTYPES and not str(dtype).startswith(
        ("complex", "float4", "float6")
    )


def integer_limits(dtype: str) -> tuple[int, int] | None:
    """Return the least and greatest value of an integer dtype, or None for another."""
    if not dtype.startswith(("int", "uint", "bool")):
        return None
    count = 2 if dtype == "bool" else 256 ** item_size(dtype)
    low = -count // 2 if dtype[0] == "i" else 0
    return low, low + count - 1
