"""Takes this machine's paths out of PTX."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..places import Places

_FILE = re.compile(rb'^([ \t]*\.file\s+\d+\s+)"((?:[^"\\\n]|\\.)*)".*$', re.MULTILINE)
_STRING = re.compile(
    rb"^(\.global [^\n=]*\$str[\w$]*\[\d+\] = \{)([\d, ]+)\};", re.MULTILINE
)
_STAGE = re.compile(r"^stage-[^/]+/")


def unescape(quoted: bytes) -> str:
    return os.fsdecode(quoted.decode("unicode_escape").encode("latin-1"))


def _escape(label: str) -> bytes:
    return re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%03o" % m[0][0], os.fsencode(label))


def relabel_file_directives(ptx: bytes, places: Places, cwds: Sequence[Path]) -> bytes:
    """The compiler puts its working folder, one of `cwds`, before each label."""

    def relabel(match: re.Match[bytes]) -> bytes:
        path = unescape(match[2])
        for cwd in cwds:
            if path.startswith(prefix := f"{cwd.as_posix()}/"):
                path = _STAGE.sub("", path.removeprefix(prefix))
        label = places.label(path)
        if Path(label).is_absolute():
            label = f"<system>/{Path(label).name}"
        return match[1] + b'"' + _escape(label) + b'"'

    return _FILE.sub(relabel, ptx)


def relabel_strings(ptx: bytes, places: Places) -> bytes:
    """For `__FILE__`, as in an assert, where no preprocessed text could be mended."""

    def relabel(match: re.Match[bytes]) -> bytes:
        text = os.fsdecode(bytes(map(int, match[2].split(b","))))
        if not any(text.startswith(prefix) for prefix, _ in places.prefixes()):
            return match[0]
        data = os.fsencode(places.label(text.rstrip("\0")))
        head = re.sub(rb"\[\d+\] = ", b"[%d] = " % (len(data) + 1), match[1])
        return head + ", ".join(map(str, data)).encode() + b"};"

    return _STRING.sub(relabel, ptx)
