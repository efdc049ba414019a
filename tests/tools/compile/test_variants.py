"""Two compiled modules with the same signatures must not share code or state."""

import gc
import struct
import weakref

import pytest

import cudagen
from cudagen.runtime.schema import formats
from cudagen.tools.compile import module as modules

ADD = """
/// @call x[*n] -> y[*n]
/// @threads n
template <class T> __global__ void add(int n, const T* x, T* y) { *y = *x + STEP; }
"""
MOVE = """
enum class Mode { Add, Set };
struct Shift { float by; Mode mode; };
__global__ void move(Shift s, float* y) { *y = s.by + STEP; }
"""


def variants_of(source, **settings):
    both = [cudagen.compile(source, define={"STEP": n}, **settings) for n in (11, 13)]
    one, other = (ops.__cudagen_module__.compiled.artifact for ops in both)
    assert one.description == other.description and one.images != other.images
    return both


@pytest.fixture
def adders(cuda):
    return variants_of(ADD, instantiate=["add<float>", "add<int>"])


def test_each_runs_its_own_code_by_every_way_in(adders, cuda, tensor):
    x = tensor(8)
    for index, ops in [*enumerate(adders)] * 3:  # Later rounds follow plans.
        ops.add(x)
        ops.add[1, 8](8, x, x)
        ops.add.of("float")[1, 8](8, x, x)
        assert {each.image for each in cuda.launches[-3:]} == {cuda.loads[index][1]}
    assert len({image for _, image in cuda.loads}) == len(cuda.loads) == 2


def test_a_kernel_is_loaded_once_whatever_leads_to_it(adders):
    build = adders[1].__cudagen_module__.build()
    (by_name,) = build.find(("name", "add<int>"))
    assert by_name in build.find(("family", "add"))


def test_an_interrupted_reading_spoils_no_variant(adders, monkeypatch):
    def interrupt(row):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(formats, "_read_kernel", interrupt)
        adders[0].add.of("int")
    assert [len(ops.add.members) for ops in adders] == [2, 2]


def test_the_later_one_checks_as_the_first(adders, tensor):
    for ops in adders:
        with pytest.raises(TypeError, match=r"compiled\.add<int>: x is `const int\*`"):
            ops.add.of("int")[1, 8](8, tensor(8), tensor(8))
        with pytest.raises(ValueError, match="9"):
            ops.add[1, 8](9, tensor(8), tensor(8))


def test_the_first_is_not_kept_for_the_later_one(cuda, tensor):
    first, later = variants_of(ADD, instantiate="add<float>")
    first.add(tensor(8))
    watched = weakref.ref(first.__cudagen_module__)
    del first
    modules.keep_alive.cache_clear()
    gc.collect()
    assert watched() is None
    later.add(tensor(8))
    assert cuda.launches[-1].image is cuda.loads[1][1]


def test_each_has_its_own_classes(cuda, tensor):
    for ops in variants_of(MOVE):
        shift = ops.Shift(by=2, mode=ops.Mode.Set)
        assert shift.mode is ops.Mode.Set
        ops.move[1, 1](shift, tensor(1))
        assert cuda.launches[-1].data[:8] == struct.pack("<fi", 2, 1)
