"""Random contracts and calls: every path must agree with a plain model."""

import math
import random
import struct
from typing import NamedTuple

import pytest
from support.fake_arrays import CupyArray, Tensor, shaped
from support.fake_driver import CONTEXT
from support.paths import paths

KERNELS, CALLS = 60, 60
SIZES = "a", "b", "c"
PARAMS = (
    "long long a, long long b, long long c, long long s, long long v, "
    "const float* x, const float* w, float* y"
)
FORMS = {
    "({} + {})": lambda p, q: p + q,
    "({} - {})": lambda p, q: p - q,
    "({} * {})": lambda p, q: p * q,
    "({} / {})": lambda p, q: abs(p) // abs(q) * (1 if (p < 0) == (q < 0) else -1),
    "({} // {})": lambda p, q: p // q,
    "({} % {})": lambda p, q: p % q,
    "({} << {})": lambda p, q: p << min(q, 99),
    "({} >> {})": lambda p, q: p >> q,
    "({} < {})": lambda p, q: p < q,
    "({} >= {})": lambda p, q: p >= q,
    "({} != {})": lambda p, q: p != q,
    "cdiv({}, {})": lambda p, q: -(-p // q),
    "min({}, {})": min,
    "max({}, {})": max,
    "next_pow2({} + 0 * {})": lambda p, q: next(2**i for i in range(65) if 2**i >= p),
    "(sqrt({}) < {} * 0.5)": lambda p, q: math.sqrt(p) < q * 0.5,
}


class Term(NamedTuple):
    text: str
    value: object  # a function of the names


def name(text):
    return Term(text, lambda names: names[text])


def term(rng, names, depth=2):
    if not depth or rng.random() < 0.2:
        number = rng.choice([1, 2, 3, 7, 32, -2])
        constant = Term(f"({number})", lambda _: number)
        return name(rng.choice(names)) if rng.random() < 0.7 else constant
    p, q, r = (term(rng, names, depth - 1) for _ in range(3))
    if rng.random() < 0.15:
        return rng.choice(
            [
                Term(
                    f"({p.text} if {q.text} else {r.text})",
                    lambda n: p.value(n) if q.value(n) else r.value(n),
                ),
                Term(f"({p.text} or {q.text})", lambda n: p.value(n) or q.value(n)),
                Term(
                    f"({p.text} and not {q.text})",
                    lambda n: p.value(n) and not q.value(n),
                ),
            ]
        )
    form = rng.choice(list(FORMS))

    def value(names):
        result = FORMS[form](p.value(names), q.value(names))
        if not -(2**63) <= result < 2**63:
            raise OverflowError
        return result

    return Term(form.format(p.text, q.text), value)


def within(low, high, inner):
    text = f"min(max({inner.text}, {low}), {high})"
    return Term(text, lambda names: min(max(inner.value(names), low), high))


class Model:
    """x binds a, b and c; w and y have axes that follow from them."""

    def __init__(self, seed):
        rng, known = random.Random(seed), [*SIZES, "s"]
        self.name, self.starred = f"k{seed}", rng.choice([None, 0, 1, 2])
        self.let = term(rng, known)
        self.w, self.y = (
            [
                within(rng.choice([-1, 1, 1]), 9, term(rng, known, 1)),
                name(rng.choice(SIZES)),
            ][: rng.randint(0, 2)]
            for _ in "wy"
        )
        self.require = Term("(1)", lambda _: 1) if seed % 3 else term(rng, known)
        self.grid = within(rng.choice([-1, 0, 1, 1]), 999, term(rng, [*known, "v"]))
        self.block = within(1, rng.choice([1024, 1025]), term(rng, known))
        self.by_threads = seed % 2

    def source(self):
        x = ["*" * (i == self.starred) + size for i, size in enumerate(SIZES)]
        w, y = (", ".join(axis.text for axis in axes) for axes in (self.w, self.y))
        return f"""
        /// @call x[{", ".join(x)}], s, w[{w}] = None -> y[{y}]
        /// @let v = {self.let.text}
        /// @require {self.require.text}
        /// @{"threads" if self.by_threads else "grid"} {self.grid.text}
        /// @block {self.block.text}
        __global__ void {self.name}({PARAMS}) {{}}
        """

    def bound(self, x, s):
        lengths = list(x)
        if self.starred is not None and len(x) >= 2:
            group = slice(self.starred, self.starred + len(x) - 2)
            lengths[group] = [math.prod(x[group])]
        return dict(zip([*SIZES, "s"], [*lengths, s], strict=True))

    def call(self, x, s, w):
        """Return the output's shape, grid, block and numbers, or None if refused."""
        try:
            names = self.bound(x, s)
            names["v"] = self.let.value(names)
            y = tuple(axis.value(names) for axis in self.y)
            grid, block = self.grid.value(names), self.block.value(names)
            fits = w is None or w == tuple(axis.value(names) for axis in self.w)
            if not (fits and self.require.value(names)) or min(grid, *y, 0) < 0:
                return None
        except (ArithmeticError, ValueError):
            return None
        if not grid:
            return (y,)
        grid = -(-grid // block) if self.by_threads else grid
        return (y, grid, block, tuple(names.values())) if block <= 1024 else None

    def random_call(self, rng):
        rank = 3 if rng.random() < 0.8 else rng.randint(1, 5)
        x = tuple(rng.choice([0, 1, 2, 3, 3, 5, 8, 8, 40, 64]) for _ in range(rank))
        s = rng.choice([0, 1, 2, 5, -3, 63, 2**40, 2**63 - 1, -(2**63)])
        try:
            w = [max(axis.value(self.bound(x, s)), 0) for axis in self.w]
        except (ArithmeticError, ValueError):
            w = [1]
        w = rng.choice([w, w, w, [n + 1 for n in w], [*w, 1]])
        return x, s, rng.choice([tuple(map(int, w)), None])


MODELS = list(map(Model, range(KERNELS)))


@pytest.fixture
def kernels(build):
    source = "".join(model.source() for model in MODELS)
    return build({"random.cu": source}, "--no-cubin").load().random


def called(kernel, cuda, args):
    cuda.launches.clear()
    y = kernel(*args).like.shape
    if not cuda.launches:
        return (y,)
    (launched,) = cuda.launches
    return (
        y,
        launched.grid[0],
        launched.block[0],
        struct.unpack_from("5q", launched.data),
    )


def explained(kernel, cuda, args):
    told = kernel.explain(*args)
    y, values = told.outputs["y"][0], told.values | {"s": args[1]}
    numbers = tuple(values[name] for name in "abcsv")
    return (y, told.grid[0], told.block[0], numbers) if told.grid[0] else (y,)


@paths
@pytest.mark.parametrize("kind", [Tensor, CupyArray])
def test_calls_and_explanations(kernels, cuda, libraries, kind, extension):
    rng, accepted, native = random.Random(0), 0, 0
    for model in MODELS:
        for _ in range(CALLS):
            x, s, w = model.random_call(rng)
            args = kind(shaped(x)), s, None if w is None else kind(shaped(w))
            expected = model.call(x, s, w)
            for way in explained, called:
                try:
                    got = way(getattr(kernels, model.name), cuda, args)
                except (ValueError, OverflowError):
                    got = None
                assert got == expected, (model.source(), way, x, s, w)
            accepted += bool(got)
            native += any(launched.native for launched in cuda.launches)
    assert KERNELS * CALLS / 4 < accepted < KERNELS * CALLS * 3 / 4
    assert native > accepted / 4


@paths
def test_no_accepted_launch_has_an_array_short_of_its_shape(
    kernels, cuda, libraries, extension
):
    rng, verdicts = random.Random(1), []
    cuda.contexts.append(CONTEXT)
    for model in MODELS:
        launch = getattr(kernels, model.name).configure(1, 1)
        for _ in range(CALLS):
            names = {name: rng.choice([0, 1, 2, 3, 5]) for name in "abcsv"}
            shapes = list(map(name, SIZES)), model.w, model.y
            try:
                needs = [math.prod(max(a.value(names), 0) for a in s) for s in shapes]
            except (ArithmeticError, ValueError):
                continue
            sizes = [max(n + rng.choice([-1, 0, 0, 0, 0, 3]), 0) for n in needs]
            fits = all(map(int.__le__, map(int, needs), sizes))
            try:
                launch(*names.values(), *(Tensor(shaped([int(n)])) for n in sizes))
                verdicts.append(True)
            except ValueError:
                verdicts.append(False)
            assert verdicts[-1] == fits, (model.source(), names, sizes)
    assert len(verdicts) / 10 < verdicts.count(False) < len(verdicts) / 2
