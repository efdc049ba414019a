"""Makes PTX reproducible, by removing this machine's paths and other variations."""

import os
import re
from pathlib import Path

from ..project.labels import Labels
from ..system.files import bytes_of, text_of

_FILE = re.compile(rb'^([ \t]*\.file\s+\d+\s+)"((?:[^"\\\n]|\\.)*)".*$', re.MULTILINE)
_STRING = re.compile(
    rb"^(\.global [^\n=]*\$str[\w$]*\[\d+\] = \{)([\d, ]+)\};", re.MULTILINE
)
_RELATIVE_MARKER = re.compile(rb'(\n(?:#|[ \t]*#line) \d+ ")(?![/<]|\w:)')
_CALL_NUMBER = re.compile(
    rb"(// callseq |^\t(?:, )?prototype_(?=\d+(?: : \.callprototype|;)))(\d+)",
    re.MULTILINE,
)
_COLUMN = re.compile(rb"((?:\.loc|inlined_at)\s\d+ \d+ )\d+")

# This prefix makes a label absolute, so the compiler adds no working folder to it.
ROOTED = "/<source>/"


def root_line_markers(preprocessed: bytes) -> bytes:
    """Put `ROOTED` before each relative path in the line markers."""
    pieces, root = _RELATIVE_MARKER.split(preprocessed), ROOTED.encode()
    pieces[1::2] = [marker + root for marker in pieces[1::2]]
    return b"".join(pieces)


def drop_columns(ptx: bytes) -> bytes:
    """Zero the columns in line information. A launcher such as sccache shifts them."""
    return _COLUMN.sub(rb"\g<1>0", ptx)


def calls_from_zero(ptx: bytes) -> bytes:
    """Renumber calls from zero, since NVRTC 12.0 keeps counting across compiles."""
    first = min((int(number) for _, number in _CALL_NUMBER.findall(ptx)), default=0)
    if not first:
        return ptx
    return _CALL_NUMBER.sub(lambda m: b"%s%d" % (m[1], int(m[2]) - first), ptx)


def unescape(quoted: bytes) -> str:
    """Decode the C escapes in a path from a `.file` directive."""
    return text_of(quoted.decode("unicode_escape").encode("latin-1"))


def _escape(label: str) -> bytes:
    return re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%03o" % m[0][0], bytes_of(label))


def relabel_file_directives(ptx: bytes, labels: Labels) -> bytes:
    """Replace the path in each `.file` directive with its label."""

    def relabel(match: re.Match[bytes]) -> bytes:
        path = unescape(match[2]).replace(os.sep, "/")
        # cudagen's own pseudo-files may come after any working folder.
        own = re.search("<cudagen>/.*|<constants>|<instantiate>", path)
        label = own[0] if own else labels.label(path.rpartition(ROOTED)[2])
        if Path(label).anchor:
            label = f"<system>/{Path(label).name}"
        return match[1] + b'"' + _escape(label) + b'"'

    return _FILE.sub(relabel, ptx)


def relabel_strings(ptx: bytes, labels: Labels) -> bytes:
    """Replace paths in string constants, as from `__FILE__`, with labels.

    NVRTC and the linker need this, as they have no preprocessed text to correct.
    """

    def relabel(match: re.Match[bytes]) -> bytes:
        text = text_of(bytes(map(int, match[2].split(b",")))).replace(os.sep, "/")
        if not any(text.startswith(prefix) for prefix, _ in labels.prefixes()):
            return match[0]
        data = bytes_of(labels.label(text.rstrip("\0")))
        head = re.sub(rb"\[\d+\] = ", b"[%d] = " % (len(data) + 1), match[1])
        return head + ", ".join(map(str, data)).encode() + b"};"

    return _STRING.sub(relabel, ptx)
