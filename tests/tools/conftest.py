import pytest

from cudagen.tools.compiling import modules


@pytest.fixture
def here(tree, monkeypatch):
    """A working folder and a cache of its own, and no module of an earlier test."""
    monkeypatch.chdir(tree.root)
    for name, value in tree.environment.items():
        monkeypatch.setenv(name, value)
    modules.keep.cache_clear()
    modules.by_call.clear()
    modules.registry.unlisted.clear()
    return tree.root
