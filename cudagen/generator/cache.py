"""Rendered modules, by the content of everything that made them.

A key covers what is known before compiling. Under it lies one file for each state of
the headers that has been seen. Files are replaced whole and never edited, so runs need
no lock, and any of them can be deleted at any time.
"""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .fingerprints import Inputs, digest
from .own_files import generator_digests
from .report import Report

MOST_BYTES = 1 << 30
_MOST_VARIANTS = 32  # under one key, so that a lookup stays quick


class Built(NamedTuple):
    text: str  # empty for a source with no kernels
    functions: tuple[str, ...] = ()
    inputs: Inputs = Inputs({}, (), {})
    warnings: str = ""


def folder() -> Path:
    if chosen := os.environ.get("CUDAGEN_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("cudagen", appauthor=False)


def cache_key(*parts: object) -> str:
    return digest(json.dumps([generator_digests(), *parts]).encode())


class Cache:
    def __init__(self, report: Report) -> None:
        self._folder = folder() / "modules"
        self._report = report
        self._grew = self._failed = False

    def find(self, key: str, fits: Callable[[Inputs], bool]) -> Built | None:
        for _, _, path in sorted(_listing(self._folder / key), reverse=True):
            with suppress(OSError, ValueError, TypeError, AttributeError):
                if built := _read(path, fits):
                    with suppress(OSError):
                        os.utime(path)  # The least recently used go first.
                    return built
        return None

    def store(self, key: str, built: Built) -> None:
        inputs = json.dumps(built.inputs).encode()
        facts = json.dumps([built.functions, built.warnings]).encode()
        body = b"\n".join([inputs, facts, built.text.encode()])
        path = self._folder / key / digest(inputs)
        partial = path.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(digest(body).encode() + b"\n" + body)
            partial.replace(path)
            self._grew = True
        except OSError as error:
            if not self._failed:
                self._report.warn(
                    f"cannot write the cache ({error}); set CUDAGEN_CACHE_DIR to a "
                    "folder that you can write"
                )
            self._failed = True
        _delete(sorted(_listing(path.parent), reverse=True)[_MOST_VARIANTS:])

    def trim(self) -> None:
        if not self._grew:
            return
        entries = sorted(e for key in self._folder.glob("*") for e in _listing(key))
        excess = sum(size for _, size, _ in entries) - MOST_BYTES
        for entry in entries:
            if excess <= 0:
                break
            excess -= entry[1]
            _delete([entry])


def _read(path: Path, fits: Callable[[Inputs], bool]) -> Built | None:
    with path.open("rb") as file:
        checksum, first = file.readline(), file.readline()
        tracked, unread, machine = json.loads(first)
        inputs = Inputs(tracked, tuple(unread), machine)
        if not fits(inputs):
            return None
        rest = file.read()
    if digest(first + rest).encode() != checksum.strip():
        return None
    facts, _, text = rest.partition(b"\n")
    functions, warnings = json.loads(facts)
    return Built(text.decode(), tuple(functions), inputs, warnings)


def _listing(key_folder: Path) -> Iterator[tuple[int, int, Path]]:
    """When each entry was last used, its size, and its path."""
    with suppress(OSError):
        for path in key_folder.iterdir():
            with suppress(OSError):
                status = path.stat()
                yield status.st_mtime_ns, status.st_size, path


def _delete(entries: list[tuple[int, int, Path]]) -> None:
    for _, _, path in entries:
        with suppress(OSError):
            path.unlink()
            path.parent.rmdir()
