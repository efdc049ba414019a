import pytest

from cudagen.tools.compile import api
from cudagen.tools.compile import module as modules


@pytest.fixture
def here(tree, monkeypatch):
    """Give a test its own working folder and cache, and forget earlier modules."""
    monkeypatch.chdir(tree.root)
    for name, value in tree.environment.items():
        monkeypatch.setenv(name, value)
    modules.keep_alive.cache_clear()
    api.by_request.clear()
    modules.registry.unlisted.clear()
    return tree.root
