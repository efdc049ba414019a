"""Random structs and signatures, with the compiler as the judge of their layout."""

import ctypes
import random
import struct
from typing import NamedTuple

SCALARS = {
    "bool": "?",
    "signed char": "b",
    "unsigned char": "B",
    "short": "h",
    "uint16_t": "H",
    "int": "i",
    "unsigned": "I",
    "long long": "q",
    "size_t": "Q",
    "float": "f",
    "double": "d",
    "__half": "e",
    "Small": "B",
    "const float*": "P",
}
VECTORS = {
    "float2": ("float", 2),
    "float3": ("float", 3),
    "float4": ("float", 4),
    "double2": ("double", 2),
    "short4": ("short", 4),
    "uchar3": ("unsigned char", 3),
    "__half2": ("__half", 2),
}
PRELUDE = """
#include <cuda_fp16.h>
#include <stddef.h>
#include <stdint.h>
enum class Small : uint8_t { One = 1 };
template <class T> __device__ void echo(size_t*& out, T value) {
  size_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  *out++ = bits;
}
"""


class Leaf(NamedTuple):
    path: str
    data: bytes

    @property
    def as_integer(self):
        return int.from_bytes(self.data, "little")


class Case(NamedTuple):
    kernel: object
    args: list
    leaves: list
    index: int


class Program:
    """Each kernel echoes its arguments' scalars, and has a struct that mirrors them."""

    def __init__(self, seed, structs=6, kernels=6):
        self.random = random.Random(seed)
        self.structs, self.bases, lines = {}, {}, [PRELUDE]
        for index in range(structs):
            lines.append(self._struct(f"S{index}"))
        self.kernels = [self._fields("p", arrays=False) for _ in range(kernels)]
        self.constants = []
        for index, params in enumerate(self.kernels):
            lines.append(self._kernel(index, params))
        self.source = "\n".join(lines)

    def _fields(self, prefix, arrays):
        pick = self.random.choice
        groups = [[*SCALARS]] * 3 + [[*VECTORS], [*self.structs] or ["int"]]
        shapes = [()] * 4 + [(3,), (2, 2)] if arrays else [()]
        count = self.random.randint(1, 5)
        return [
            (f"{prefix}{i}", pick(pick(groups)), pick(shapes)) for i in range(count)
        ]

    def _struct(self, name):
        fields = self._fields(f"{name.lower()}_", arrays=True)
        base = self.random.choice([None] * 8 + [*self.structs])
        attribute = self.random.choice(["", "", "", "alignas(16) "])
        body = " ".join(
            f"{type_} {field}{''.join(f'[{n}]' for n in shape)};"
            for field, type_, shape in fields
        )
        self.structs[name] = self.structs.get(base, []) + fields
        if attribute and base:
            attribute = ""
        return f"struct {attribute}{name}{f' : {base}' if base else ''} {{ {body} }};"

    def _kernel(self, index, params):
        declared = [f"{type_} {name}" for name, type_, _ in params] + ["size_t* out"]
        paths = [leaf.path for leaf in self._values(params, None)[1]]
        lines = [f"struct Mirror{index} {{ {'; '.join(declared)}; }};"]
        for number, path in enumerate([*paths, "out"]):
            self.constants.append(f"at_{index}_{number}")
            lines.append(f"#define at_{index}_{number} offsetof(Mirror{index}, {path})")
        body = " ".join(f"echo(out, {path});" for path in paths)
        lines.append(f"__global__ void k{index}({', '.join(declared)}) {{ {body} }}")
        return "\n".join(lines)

    def cases(self, module):
        for index, params in enumerate(self.kernels):
            yield Case(
                getattr(module, f"k{index}"), *self._values(params, module), index
            )

    def _values(self, params, module):
        leaves = []
        return [self._value(*param, module, leaves) for param in params], leaves

    def _value(self, path, type_, shape, module, leaves):
        def part(step, type_, shape=()):
            return self._value(path + step, type_, shape, module, leaves)

        if shape:
            return [part(f"[{i}]", type_, shape[1:]) for i in range(shape[0])]
        if type_ in VECTORS:
            element, count = VECTORS[type_]
            return tuple(part(f".{axis}", element) for axis in "xyzw"[:count])
        if type_ in self.structs:
            fields = {n: part(f".{n}", t, s) for n, t, s in self.structs[type_]}
            return module and getattr(module, type_)(**fields)
        code = SCALARS[type_]
        if code in "efd":
            value = self.random.uniform(-1000, 1000)
        elif code == "?":
            value = self.random.random() < 0.5
        elif code == "P":
            address = 4 * self.random.getrandbits(44)
            leaves.append(Leaf(path, struct.pack("<Q", address)))
            return ctypes.c_void_p(address)
        else:
            (value,) = struct.unpack(code, self.random.randbytes(struct.calcsize(code)))
        leaves.append(Leaf(path, struct.pack(code, value)))
        return value
