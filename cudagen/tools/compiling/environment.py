"""The environment's variables as a key, for what is slow to work out from them."""

import os
from collections.abc import Hashable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...generator.store import cache

_latest: tuple[Mapping[Any, Any], Hashable] = {}, frozenset()


def state() -> Hashable:
    """Equal for as long as no variable changes."""
    global _latest
    # `os.environ` itself decodes each variable, which takes longer than a cached build.
    variables = getattr(os.environ, "_data", os.environ)
    if variables != _latest[0]:
        copy = dict(variables)
        _latest = copy, frozenset(copy.items())
    return _latest[1]


def cache_folder() -> str:
    return str(_cache_folder(state()).absolute())


@lru_cache(maxsize=1)
def _cache_folder(environment: Hashable) -> Path:
    return cache.folder()
