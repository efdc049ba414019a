"""Small builds that depend on no file, each ready to use after one read.

They lie among the cache's items, and are trimmed with them. The cache has each build
too, so a shortcut that is missing or damaged costs only time.
"""

import marshal
import os
from binascii import crc32
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...generator.project.fingerprints import Inputs
from ...runtime.description.images import Image
from ...runtime.description.targets import Target
from .built import Built, Offer

_MOST_BYTES = 100_000  # Beside the loading of more code, a shortcut saves little.
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0)


def path_of(cache: str, key: str) -> str:
    return f"{cache}/modules/{key}/shortcut-{marshal.version}"


def find(path: str) -> Built | None:
    data = b""
    try:
        descriptor = os.open(path, _READING)
        try:
            data = os.read(descriptor, _MOST_BYTES)
        finally:
            os.close(descriptor)
        os.utime(path)  # The least recently used go first.
    except OSError:
        pass  # It is missing; or it has been read, from a cache that is read-only.
    body = data[4:]
    return _decoded(body) if body and data[:4] == _checksum(body) else None


def _decoded(body: bytes) -> Built:
    plain = marshal.loads(body)
    identity, description, images, ptx, functions, offers, inputs, warnings = plain
    return Built(
        identity,
        description,
        tuple([Image(kind, Target(*target), *rest) for kind, target, *rest in images]),
        ptx,
        functions,
        tuple(map(Offer._make, offers)),
        Inputs(*inputs),
        warnings,
    )


def _encoded(built: Built) -> bytes:
    plain: Any = (
        built.identity,
        built.description,
        [(kind, tuple(target or ()), *rest) for kind, target, *rest in built.images],
        built.ptx,
        built.functions,
        list(map(tuple, built.offers)),
        tuple(built.inputs),
        built.warnings,
    )
    return marshal.dumps(plain)


def store(shortcut: str, built: Built) -> None:
    """Unless it is large, or its text has a header."""
    if built.inputs.machine or built.inputs.unread or len(built.inputs.tracked) > 1:
        return
    body = _encoded(built)
    if len(data := _checksum(body) + body) > _MOST_BYTES:
        return
    path = Path(shortcut)
    partial = path.with_name(f"{os.urandom(8).hex()}.partial")
    try:
        path.parent.mkdir(exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    except OSError:
        with suppress(OSError):
            partial.unlink()


def _checksum(body: bytes) -> bytes:
    return crc32(body).to_bytes(4)
