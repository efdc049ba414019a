"""Whether two arrays share memory, compared with NumPy's exact answer."""

import random

import numpy as np
import pytest

from cudagen.runtime.arrays.overlap import are_same_elements, overlap
from cudagen.runtime.arrays.readers import read


def random_view(rng, memory):
    view = memory[rng.randrange(4) * 8 :][:960].view(
        rng.choice(["u1", "i2", "f4", "f8"])
    )
    view = view.reshape(rng.choice([(-1,), (4, -1), (3, 4, -1), (5, 2, 3, -1)]))
    cuts = [
        slice(*sorted(rng.choices(range(n + 1), k=2)), rng.choice([1, 1, 2, 3, 7]))
        for n in view.shape
    ]
    view = view[*cuts][*(slice(None, None, rng.choice([1, 1, -1])) for _ in cuts)]
    return view.transpose(rng.sample(range(view.ndim), view.ndim))


def test_random_views():
    rng, memory, answers = random.Random(0), np.zeros(1024, "u1"), []
    for _ in range(20_000):
        a, b = random_view(rng, memory), random_view(rng, memory)
        answers.append((np.may_share_memory(a, b), np.shares_memory(a, b)))
        assert overlap(read(a), read(b)) == answers[-1][1]
    assert min(answers.count((True, False)), answers.count((True, True))) > 300


def test_the_heads_of_a_large_packed_tensor_only_interleave():
    packed = np.empty((8, 4096, 3, 32, 16), "u1")
    q, k = packed[:, :, 0], packed[:, :, 1]
    assert not overlap(read(q), read(k))
    assert not overlap(read(q.transpose(0, 2, 1, 3)), read(k[::-1, ::2]))
    assert not overlap(read(q[..., ::2]), read(q[..., 1::2]))
    assert overlap(read(q), read(packed[7, 4095, 0, 31, 15:]))


def test_a_broadcast_array_has_only_its_own_elements():
    x = np.zeros((4, 4))
    wide = np.broadcast_to(x[0], (100, 4))
    assert overlap(read(wide), read(x[0, 3:])) and not overlap(read(wide), read(x[1]))


@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        (lambda x: (x, x.reshape(-1)), True),
        (lambda x: (x, x.view("i4")), True),
        (lambda x: (x[:, ::2], x[None, :, ::2]), True),
        (lambda x: (x, x.T), False),
        (lambda x: (x, x[:3]), False),
        (lambda x: (x, x.view("f8")), False),
        (lambda x: (x[:2], x[::2]), False),
    ],
)
def test_the_very_same_elements(cut, expected):
    assert are_same_elements(*map(read, cut(np.zeros((4, 4), "f4")))) == expected
