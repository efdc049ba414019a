import pytest

from cudagen.generator.system import workers


@pytest.fixture(autouse=True)
def always_here(here):
    pass


@pytest.fixture
def compiles(monkeypatch):
    """The commands that NVRTC is given."""
    seen, run = [], workers.run

    def counted(*arguments):
        seen.append(arguments)
        return run(*arguments)

    monkeypatch.setattr(workers, "run", counted)
    return seen
