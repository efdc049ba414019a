"""The command's verdict on a function, and its cache of the functions that passed."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...generator.output import cache as build_cache
from ...generator.project.inputs import digest

OK, FAULT, UNVERIFIED = "ok", "fault", "unverified"


class Verdict(NamedTuple):
    """What `cudagen verify` says of one function."""

    function: str
    verdict: str
    message: str
    details: dict[str, Any]  # the other keys of its JSON


def key_of(*parts: str) -> str:
    """Return a cache key for some code. It also covers cudagen's own code."""
    return digest(json.dumps([_own_digest(), *parts]).encode())


@cache
def _own_digest() -> str:
    package = Path(__file__).parents[2]
    folders = "emulator", "runtime", "tools/harness", "tools/verify"
    return build_cache.code_digest(*(package / each for each in folders))


def recall(key: str) -> Any:
    """Return what was remembered under a key, or None."""
    with suppress(OSError, ValueError):
        return json.loads(_path_of(key).read_bytes())
    return None


def remember(key: str, value: object) -> None:
    """Keep a JSON value in the cache of builds, which is trimmed as it grows."""
    with suppress(OSError):  # Without a cache, the next run is only slower.
        _path_of(key).parent.mkdir(parents=True, exist_ok=True)
        # A partly written file fails to parse, so this need not be atomic.
        _path_of(key).write_text(json.dumps(value))


def _path_of(key: str) -> Path:
    return build_cache.folder() / "verified" / key
