import pytest
from support.fake_arrays import CupyArray, Tensor, shaped


@pytest.fixture
def case(build):
    return build("functions").load()


@pytest.fixture
def forms(build):
    return build("contracts").load().forms


@pytest.fixture(params=[Tensor, CupyArray])
def kind(request, cuda, libraries):
    return request.param


@pytest.fixture
def array(kind):
    def array(*shape, dtype="float32", **options):
        return kind(shaped(shape, dtype), **options)

    return array
