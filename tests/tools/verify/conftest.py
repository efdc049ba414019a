import pytest

import cudagen

# With lines in the PTX, a fault does not compile its module again.
FLAGS = "--no-cubin", "--debug"


@pytest.fixture(scope="session")
def built(build):
    def built(case, is_mended=False):
        return build(case, *FLAGS, *["-D", "MENDED=1"] * is_mended)

    return built


@pytest.fixture(scope="session")
def hidden(built):
    return built("verified").load().hidden


@pytest.fixture(scope="session")
def plain(built):
    return built("verified").load().plain


@pytest.fixture
def fault_of():
    def fault_of(function, *args, **options):
        with pytest.raises(cudagen.KernelFault) as caught:
            cudagen.verify(function, *args, **options)
        return caught.value

    return fault_of
