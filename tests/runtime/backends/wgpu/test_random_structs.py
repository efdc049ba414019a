"""For random structs, the shader finds each number where it was packed."""

import random
from typing import NamedTuple

import numpy as np
import pytest
from support.shaders import SHADERS, assert_valid

import cudagen

pytestmark = pytest.mark.wgpu

SEEDS = range(24)
DTYPES = {"f32": "f4", "i32": "i4", "u32": "u4", "f16": "f2"}


class Kind(NamedTuple):
    spelled: str
    parts: object  # by name or index; None for a scalar


class Case:
    """A struct that is valid in its address space, and a shader that echoes it."""

    def __init__(self, seed):
        self.random, self.structs = random.Random(seed), []
        self.space = ["uniform", "storage", "immediate", "array"][seed % 4]
        small = self.space == "immediate"
        self.kind = self.struct(depth=0 if small else 2, most=2 if small else 5)
        self.paths = list(self.leaves(self.kind, ()))

    def struct(self, depth, most):
        count = self.random.randint(1, most)
        parts = {f"m{i}": self.member(depth) for i in range(count)}
        lines, after_aggregate = [], False
        for name, kind in parts.items():
            aggregate = kind.spelled.startswith(("S", "array"))
            needed = self.space == "uniform" and (aggregate or after_aggregate)
            aligned = needed or (depth and self.random.random() < 0.15)
            lines.append(f"{'@align(32) ' * bool(aligned)}{name}: {kind.spelled}")
            after_aggregate = aggregate
        self.structs.append(f"struct S{len(self.structs)} {{ {', '.join(lines)} }}\n")
        return Kind(f"S{len(self.structs) - 1}", parts)

    def member(self, depth):
        pick, strict = self.random.choice, self.space == "uniform"
        # naga refuses halves in immediates.
        scalar = Kind(pick([*DTYPES][: 3 if self.space == "immediate" else 4]), None)
        form = pick(["scalar", "vector", "matrix", *["array", "struct"] * bool(depth)])
        if form == "struct":
            return self.struct(depth - 1, 3)
        if form == "array":
            wide = self.vector(Kind("f32", None), pick([3, 4]))
            item, count = wide if strict else self.member(depth - 1), pick([1, 2, 3])
            return self.repeated(f"array<{item.spelled}, {count}>", item, count)
        if form == "matrix":
            scalar = scalar if scalar.spelled == "f16" else Kind("f32", None)
            columns, rows = pick([2, 3, 4]), pick([2, 3, 4])
            if strict and depth < 2:  # naga cannot compile two rows there.
                rows = max(rows, 3)
            spelled = f"mat{columns}x{rows}<{scalar.spelled}>"
            return self.repeated(spelled, self.vector(scalar, rows), columns)
        return scalar if form == "scalar" else self.vector(scalar, pick([2, 3, 4]))

    def vector(self, scalar, lanes):
        return self.repeated(f"vec{lanes}<{scalar.spelled}>", scalar, lanes)

    def repeated(self, spelled, item, count):
        return Kind(spelled, dict.fromkeys(range(count), item))

    def leaves(self, kind, path):
        if kind.parts is None:
            yield path
        for step, part in (kind.parts or {}).items():
            yield from self.leaves(part, (*path, step))

    def source(self):
        name, place = self.kind.spelled, "@group(0) @binding(1)"
        declared, root = {
            "immediate": (f"var<immediate> v: {name};", "v"),
            "array": (f"{place} var<storage, read_write> v: array<{name}>;", "v[1]"),
        }.get(self.space, (f"{place} var<{self.space}> v: {name};", "v"))
        steps = (
            "".join(f".{s}" if isinstance(s, str) else f"[{s}]" for s in path)
            for path in self.paths
        )
        body = "".join(f"y[{i}] = f32({root}{s});\n" for i, s in enumerate(steps))
        body += "v[0] = v[1];" * (self.space == "array")
        return (
            f"enable f16;\n{''.join(self.structs)}{declared}\n"
            "@group(0) @binding(0) var<storage, read_write> y: array<f32>;\n"
            f"@compute @workgroup_size(1) fn echo() {{\n{body}}}\n"
        )

    def value(self, kind, numbers, make_struct):
        if kind.parts is None:
            return next(numbers)
        parts = {k: self.value(p, numbers, make_struct) for k, p in kind.parts.items()}
        return [*parts.values()] if 0 in parts else make_struct(kind.spelled, parts)

    def tight_dtype(self, kind):
        if kind.parts is None:
            return np.dtype(DTYPES[kind.spelled])
        if 0 not in kind.parts:
            return np.dtype([(k, self.tight_dtype(p)) for k, p in kind.parts.items()])
        item = self.tight_dtype(kind.parts[0])
        return np.dtype((item.base, (len(kind.parts), *item.shape)))


@pytest.fixture(scope="module")
def package(build):
    return build(
        SHADERS | {f"s{seed}.wgsl": Case(seed).source() for seed in SEEDS}
    ).load()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_shader_echoes_every_field(package, seed):
    case, module = Case(seed), getattr(package, f"s{seed}")
    assert_valid(module.SPIRV)
    numbers = case.random.sample(range(1, 2048), len(case.paths))
    y = np.zeros(len(numbers), "float32")
    struct = case.value(case.kind, iter(numbers), lambda n, f: getattr(module, n)(**f))
    if case.space != "array":
        module.echo[1](v=bytes(len(bytes(struct))), y=y)  # This makes the plan.
        module.echo[1](v=struct, y=y)
        assert y.tolist() == numbers
        return
    records = np.zeros(2, case.tight_dtype(case.kind))
    records[1] = case.value(case.kind, iter(numbers), lambda _, f: tuple(f.values()))
    module.echo[1](y, records)
    assert (y.tolist(), records[0]) == (numbers, records[1])
    padded = np.frombuffer(2 * bytes(struct), cudagen.wgpu.dtype(type(struct)))
    y[:] = 0
    module.echo[1](y, cudagen.wgpu.array(padded))
    assert y.tolist() == numbers
