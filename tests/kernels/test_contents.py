"""What the committed library holds. No GPU is needed."""

import json
import struct
import subprocess
import sys
from importlib import import_module
from itertools import product
from pathlib import Path

import ml_dtypes  # noqa: F401 (gives NumPy its bfloat16)
import numpy as np
import pytest

import generated
from generated import binary, rows

FOLDER = Path(generated.__file__).parent

FLOATS = ["float16", "bfloat16", "float32", "float64"]
NUMBERS = [*FLOATS, "int32", "int64"]
DTYPES = [*NUMBERS, "int8", "uint8", "bool"]

# Modules, kernels, parameters and dtypes: the public interface.
PROMISED = [
    ("unary", "abs neg sign square cube relu", "n x out", NUMBERS),
    ("unary", "ceil floor sqrt rsqrt reciprocal exp expm1 log", "n x out", FLOATS),
    ("unary", "log2 log1p sin cos tanh sigmoid softplus gelu silu", "n x out", FLOATS),
    ("binary", "add sub mul min max", "n x y out", NUMBERS),
    ("binary", "div pow", "n x y out", FLOATS),
    ("compare", "eq ne lt le gt ge", "n x y out", NUMBERS),
    ("blas", "saxpy", "n a x y", ["float32"]),
    ("blas", "axpy", "n a x y", FLOATS),
    ("basics", "fill", "n value out", DTYPES),
    ("basics", "cast", "n x out", DTYPES),
    ("basics", "transpose", "rows cols x out", DTYPES),
    ("reduce", "sum min max", "n x out", NUMBERS),
    ("reduce", "dot", "n x y out", NUMBERS),
    ("reduce", "has_nan has_inf", "n x out", FLOATS),
    ("rows", "softmax", "rows cols x out", FLOATS),
    ("rows", "layer_norm", "rows cols x weight bias eps out", FLOATS),
    ("rows", "rms_norm", "rows cols x weight eps out", FLOATS),
]
PRIVATE = "_backward", "_dx", "_dy", "_parts", "_totals"
KERNELS = {
    f"{module}.{name}": (params.split(), dtypes)
    for module, names, params, dtypes in PROMISED
    for name in names.split()
}


class Array:
    def __init__(self, dtype, shape=(2**40, 2**40)):
        self.dtype = np.dtype(dtype)
        self.__cuda_array_interface__ = {
            "shape": shape,
            "typestr": self.dtype.str,
            "data": (4096, False),
            "version": 3,
        }


def find(label):
    module, name = label.split(".")
    return getattr(import_module(f"generated.{module}"), name)


def result_dtypes(label, dtype):
    if label.startswith(("compare", "reduce.has")):
        return ["bool"]
    if label.startswith("reduce") and dtype != "float64":
        return ["float32" if dtype in FLOATS else "int64"]
    return DTYPES if label == "basics.cast" else [dtype]


def promised_calls(label):
    params, dtypes = KERNELS[label]
    for dtype in dtypes:
        scalars = [1, 1.0] if dtype in FLOATS else [1]
        for result, scalar in product(result_dtypes(label, dtype), scalars):
            values = {"n": 1, "rows": 1, "cols": 1, "out": Array(result)}
            values |= dict.fromkeys(["a", "value", "eps"], scalar)
            call = {name: values.get(name, Array(dtype)) for name in params}
            yield call
            if label.startswith(("binary", "compare")):
                yield from (call | {"x": scalar}, call | {"y": scalar})
            if "weight" in call:
                yield call | {"weight": None}


@pytest.fixture(scope="module")
def modules():
    command = [sys.executable, "-m", "cudagen", "inspect", FOLDER, "--json"]
    return json.loads(subprocess.check_output(command, cwd=FOLDER.parent))["modules"]


@pytest.mark.parametrize("label", KERNELS)
def test_each_promised_call_picks_one_member(label):
    kernel = find(label)
    for call in promised_calls(label):
        assert kernel.pack(*call.values()) == kernel.pack(**call)


def test_nothing_is_public_by_accident(modules):
    held = {
        f"{module['name']}.{kernel['name'].partition('<')[0]}"
        for module in modules
        for kernel in module["kernels"]
    }
    assert {name for name in held if not name.endswith(PRIVATE)} == set(KERNELS)


@pytest.mark.parametrize("label", sorted(set(KERNELS) - {"blas.saxpy"}))
def test_sizes_are_64_bit(label):
    call = next(promised_calls(label))
    sizes = {name: 2**40 for name in ("n", "rows", "cols") if name in call}
    packed = find(label).pack(**call | sizes)
    assert packed.startswith(struct.pack("<q", 2**40) * len(sizes))


@pytest.mark.parametrize(
    "operands",
    [
        (Array("float32"), Array("float64"), Array("float32")),
        (Array("int32"), 0.5, Array("int32")),
        (1.0, 2.0, Array("float32")),
    ],
)
def test_dtypes_are_never_mixed_in_silence(operands):
    with pytest.raises(TypeError, match="no member fits"):
        binary.add.pack(1, *operands)


@pytest.mark.parametrize("label", KERNELS)
def test_each_is_a_function(label):
    for call in promised_calls(label):
        shapes = dict.fromkeys(["weight", "bias"], (5,))
        inputs = {
            name: (
                np.zeros(shapes.get(name, (3, 5)), value.dtype)
                if isinstance(value, Array)
                else value
            )
            for name, value in call.items()
            if name not in ("n", "rows", "cols")
        }
        outputs = {}
        if label != "basics.fill" and "out" in inputs:
            shape = (5, 3) if label == "basics.transpose" else (3, 5)
            dtype = inputs.pop("out").dtype.name
            outputs["out"] = () if label.startswith("reduce") else shape, dtype
            inputs |= {"dtype": dtype} if label == "basics.cast" else {}
        assert find(label).explain(**inputs).outputs == outputs


@pytest.mark.parametrize(
    ("shape", "member", "grid", "block"),
    [
        ((1000, 9), ("bf16", 1), 8, (1, 128, 1)),
        ((1000, 16), ("bf16", 8), 8, (2, 32, 1)),
        ((1000, 128), ("bf16", 8), 63, (4, 16, 1)),
        ((1000, 129), ("bf16", 8), 125, (8, 8, 1)),
        ((1000, 4096), ("bf16",), 1000, (128, 1, 1)),
        ((4, 50_257), ("bf16",), 4, (1024, 1, 1)),  # The lowest target has no clusters.
    ],
)
def test_the_length_of_a_row_picks_the_member(shape, member, grid, block):
    told = rows.softmax.explain(np.zeros(shape, "bfloat16"))
    assert told.kernel is rows.softmax.of(*member)
    assert (told.grid, told.block, told.cluster) == ((grid, 1, 1), block, None)


def test_every_gpu_from_7_5_has_code(modules):
    for module in modules:
        # The driver compiles PTX for any later GPU.
        assert {"kind": "ptx", "target": "75", "oldest_driver": "12.0"} in module[
            "images"
        ]
        oldest = (each for each in module["kernels"] if "75" in each["targets"])
        assert {k["symbol"] for k in oldest} == {k["symbol"] for k in module["kernels"]}


def test_size():
    assert sum(path.stat().st_size for path in FOLDER.glob("*.*")) < 6_000_000
