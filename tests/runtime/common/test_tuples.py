from __future__ import annotations

import pickle
import typing

import pytest

from cudagen.runtime.common.tuples import NamedTuple


class Ours(NamedTuple):
    a: int
    b: int = 2
    c: int = 3


class Theirs(typing.NamedTuple):
    a: int
    b: int = 2
    c: int = 3


def outcome(cls, args, kwargs):
    try:
        made = cls(*args, **kwargs)
    except TypeError:
        return TypeError
    return (
        made,
        made.b,
        made._asdict(),
        made._replace(c=9),
        repr(made).partition("(")[2],
    )


@pytest.mark.parametrize("kwargs", [{}, {"a": 5}, {"c": 6}, {"c": 7, "a": 8}, {"d": 0}])
def test_it_is_built_as_typings_is(kwargs):
    for count in range(5):
        args = range(count)
        assert outcome(Ours, args, kwargs) == outcome(Theirs, args, kwargs)


def test_it_pickles_and_has_no_further_fields():
    assert pickle.loads(pickle.dumps(Ours(1, c=5))).c == 5
    with pytest.raises(TypeError, match="no field d"):
        Ours(1)._replace(d=0)
    with pytest.raises(AttributeError):
        Ours(1).d = 0
