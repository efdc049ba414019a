"""Shortens the headers that nvcc puts before every source, for the signature compile.

This *prelude* is a megabyte, and parsing it is most of a small file's compile. It has
three levels: types, device functions, and everything. A scan of the source guesses the
level that it needs. If the guess is too low, the compile fails and is repeated with the
whole prelude.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from .unit import OWN_FILES

_TYPES, _FUNCTIONS, _ALL = range(3)
# A header that is not listed has the level of the header that includes it.
_LEVELS = {
    b"cuda_runtime.h": _ALL,
    b"host_config.h": _TYPES,
    b"builtin_types.h": _TYPES,
    b"device_launch_parameters.h": _TYPES,
    b"stdlib.h": _TYPES,
    b"common_functions.h": _TYPES,
    b"math_functions.h": _FUNCTIONS,
    b"device_functions.h": _FUNCTIONS,
    b"vector_functions.h": _FUNCTIONS,
    b"specfun.h": _ALL,  # It includes most of the C++ library.
    b"texture_indirect_functions.h": _ALL,
    b"surface_indirect_functions.h": _ALL,
}
_NEEDS_ALL = re.compile(rb"std\b|<<<|(?:cuda[A-Z]|tex[1-3C]|surf[1-3C])\w*\s*[(<]")
_KEYWORDS = frozenset(b"""
    __attribute__ aligned alignof asm bool const decltype double float for if int
    noexcept operator return sizeof static_assert switch throw void volatile while
    """.split())

_SOURCE_STARTS = f'\n# 1 "{OWN_FILES}unit.cu"\n'.encode()
_ENTER_OR_RETURN = re.compile(rb'(\n# \d+ "([^\n]*)" ([12])[ 34]*)(?=\n)')
# A translation table that blanks all but word characters and `(`.
_WORDS = bytes(c if re.match(rb"[\w(]", bytes([c])) else ord(" ") for c in range(256))


class _Prelude(NamedTuple):
    """A prelude shortened to each of the two lower levels."""

    types: bytes
    with_functions: bytes
    functions: set[bytes]  # the names that only `with_functions` declares


def shortened(text: bytes) -> bytes | None:
    """Shorten the prelude of preprocessed text, or return None if it is all needed."""
    before, marker, source = text.partition(_SOURCE_STARTS)
    if not marker or _NEEDS_ALL.search(source):
        return None
    prelude = _split_prelude(before)
    # Keep the prelude's functions even if the source defines its own `max`. Without
    # them, a call could silently resolve to a different overload.
    is_plain = prelude.functions.isdisjoint(_called(source))
    return (prelude.types if is_plain else prelude.with_functions) + marker + source


@lru_cache(maxsize=8)  # A run has about one distinct prelude for each target.
def _split_prelude(text: bytes) -> _Prelude:
    start, *rest = _ENTER_OR_RETURN.split(text)
    pieces, entered = [(_TYPES, start)], [_TYPES]
    for index in range(0, len(rest), 4):
        marker, path, flag, code = rest[index : index + 4]
        if flag == b"1":
            entered.append(_LEVELS.get(path.rpartition(b"/")[2], entered[-1]))
        elif len(entered) > 1:
            entered.pop()
        pieces += (_TYPES, marker), (entered[-1], code)

    def of(*levels: int) -> bytes:
        return b"".join(piece for level, piece in pieces if level in levels)

    return _Prelude(of(_TYPES), of(_TYPES, _FUNCTIONS), _called(of(_FUNCTIONS)))


def _called(code: bytes) -> set[bytes]:
    """Return the names that are followed by a parenthesis."""
    words = code.replace(b" (", b"(").replace(b"(", b"( ").translate(_WORDS).split()
    called = {word[:-1] for word in set(words) if word.endswith(b"(")}
    return called - _KEYWORDS - {b""}
