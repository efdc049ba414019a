"""Makes different spellings of one template instance compare equal."""

import ctypes
import re
from functools import lru_cache

# What `int64_t` is in code that is compiled on this system.
INT64 = "long" if ctypes.sizeof(ctypes.c_long) == 8 else "long long"
# In these, `{}` stands for the compiler's `int64_t`.
_ALIASES = {
    "int8_t": "signed char",
    "uint8_t": "unsigned char",
    "int16_t": "short",
    "uint16_t": "unsigned short",
    "int32_t": "int",
    "uint32_t": "unsigned",
    **dict.fromkeys(["int64_t", "ptrdiff_t", "intptr_t", "ssize_t"], "{}"),
    **dict.fromkeys(["uint64_t", "size_t", "uintptr_t"], "unsigned {}"),
    **dict.fromkeys(["half", "nv_half"], "__half"),
    **dict.fromkeys(["half2", "nv_half2"], "__half2"),
    "nv_bfloat16": "__nv_bfloat16",
    "nv_bfloat162": "__nv_bfloat162",
    **dict.fromkeys(["true", "True"], "1"),
    **dict.fromkeys(["false", "False"], "0"),
}
_WORD = re.compile(r"(?<![\w:])(?:(?:cuda::)?std::)?(\w+)(?![\w:])")
_NUMBER = re.compile(r"(?:\([\w: ]+\)\s*)?(-?\b\d+)[uUlL]*\b")  # 32u, (char)97
_INTEGER_TYPE = re.compile(r"(?:\b(?:signed|unsigned|short|long|int|char)\b\s*)+")
_TRAILING_CONST = re.compile(r"([\w: ]+?)\s+const\b")


@lru_cache(maxsize=4096)
def canonical(name: str, int64: str = INT64) -> str:
    """Normalise a name, so that `f<size_t,4>` equals `f<unsigned long, 4u>`."""
    base, bracket, arguments = name.partition("<")
    arguments = _WORD.sub(
        lambda word: _ALIASES.get(word[1], word[0]).format(int64), arguments
    )
    arguments = _NUMBER.sub(r"\1", arguments)
    arguments = _INTEGER_TYPE.sub(_integer_type, arguments)
    arguments = _TRAILING_CONST.sub(r"const \1", arguments)
    return "".join(f"{base}{bracket}{arguments}".split())


def _integer_type(match: re.Match[str]) -> str:
    words = match[0].split()
    implied = ("int",) if "char" in words else ("int", "signed")
    return " ".join(sorted(word for word in words if word not in implied)) + " int "
