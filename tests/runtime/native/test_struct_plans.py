"""A plan builds a struct only from fields that the slow path would accept."""

import importlib
import math

import numpy as np
import pytest
from support.fake_arrays import CupyArray, Tensor, shaped
from support.paths import paths

from cudagen.runtime.api import structs

pytestmark = paths

SOURCE = """
struct Args { short n; size_t big; float a; double b; float2 pair; float* y; };
__global__ void take(Args s) {}
"""
NUMBERS = [-1, 2**15, -(2**15) - 1, 2**63, 2**64, 2**128, 10**400, True, None, "1"]
NUMBERS += [0.5, 3.4028235e38, -3.4028236e38, math.inf, math.nan]


@pytest.fixture
def a(build, cuda, libraries, extension):
    return build({"a.cu": SOURCE}, "--no-cubin").load().a


def usual(make=Tensor, number=1.0):
    return {"n": 1, "big": 2, "a": number, "b": number, "pair": (1, 2), "y": make()}


def built(cls, fields):
    try:
        struct = cls(**fields)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error), str(error)
    return bytes(struct)


@pytest.mark.parametrize(("make", "number"), [(Tensor, 1.0), (CupyArray, 1)])
def test_a_plan_refuses_what_the_slow_path_refuses(a, make, number, monkeypatch):
    good = usual(make, number)
    arrays = [make("int32"), make(offset=2), make(read_only=True), make(device=1)]
    arrays += [make(shaped([4, 4]).T), make(shaped([0])), np.zeros(4, "float32")]
    changes = [{name: odd} for name in ("n", "big", "a", "b") for odd in NUMBERS]
    changes += [{"y": each} for each in arrays]
    changes += [{"pair": (1, 2, 3)}, {"pair": (1e300, 0)}, {"extra": 1}]
    cases = [good | change for change in changes] + [{"n": 1}]
    with monkeypatch.context() as patch:
        patch.setattr(type(a.Args.__cudagen_plans__), "learn", lambda *args: None)
        expected = [built(a.Args, fields) for fields in cases]
    a.Args(**good)
    assert [built(a.Args, fields) for fields in cases] == expected


def test_one_plan_serves_other_values_devices_and_orders(a, monkeypatch):
    a.Args(**usual())
    monkeypatch.setattr(structs, "_check_and_fill", None)
    fields = usual() | {"n": -5, "a": 2.5, "y": Tensor(shaped([3, 3]), device=1)}
    struct = a.Args(**dict(reversed(fields.items())))
    assert vars(struct) == fields


def test_a_reload_drops_the_plans(a):
    cls = a.Args
    before = cls(**usual()).__cudagen_type__
    assert cls(**usual()).__cudagen_type__ is before
    importlib.reload(a)
    assert cls(**usual()).__cudagen_type__ is not before
