import pytest

from cudagen.tools.compile import api
from cudagen.tools.compile import module as modules


@pytest.fixture
def here(tree, monkeypatch):
    """A working folder and a cache of its own, and no module of an earlier test."""
    monkeypatch.chdir(tree.root)
    for name, value in tree.environment.items():
        monkeypatch.setenv(name, value)
    modules.keep_alive.cache_clear()
    api.by_request.clear()
    modules.registry.unlisted.clear()
    return tree.root
