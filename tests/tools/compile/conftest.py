import pytest

from cudagen.generator.system import workers


@pytest.fixture(autouse=True)
def always_here(here):
    """Run every test of this folder in a project of its own."""


@pytest.fixture
def compiles(monkeypatch):
    """Return a list that collects each command that NVRTC is given."""
    seen, run = [], workers.run

    def counted(*arguments):
        seen.append(arguments)
        return run(*arguments)

    monkeypatch.setattr(workers, "run", counted)
    return seen
