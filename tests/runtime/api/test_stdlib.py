import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from support.fake_arrays import Interface
from support.fake_driver import OK, FakeDriver, Status
from support.trees import kernel

from cudagen import stdlib
from cudagen.runtime.modules.module import registry

PTX = """
.version 8.0
.target sm_75
.address_size 64
.visible .entry add(.param .u32 n, .param .f32 a, .param .u64 p, .param .b32 bits,
                    .param .align 2 .b8 blob[2]) { ret; }
.entry other() { ret; }
"""


@pytest.fixture(autouse=True)
def empty_registry():
    before = dict(registry)
    registry.clear()
    yield
    registry.update(before)


@pytest.fixture
def names(build):
    return build("names").load()


def test_a_package_lists_its_modules_without_importing_them(names):
    prefix = names.__name__
    modules = stdlib.modules()
    assert {name.removeprefix(f"{prefix}.") for name in modules} == {
        *("linkage", "my_kernel", "class_", "_3d", "nn.ops", "vision.ops")
    }
    assert modules[f"{prefix}.nn.ops"].functions == ("run",)
    assert not [name for name in sys.modules if name.startswith(f"{prefix}.")]
    assert modules[f"{prefix}.nn.ops"].ptx == names.nn.ops.PTX


def test_lookup(names):
    linkage = names.linkage
    for name, expected in {
        "nn.ops.run": names.nn.ops.run,
        f"{names.__name__}.linkage.plain": linkage.plain,
        "plain": linkage.plain,
        "linkage.lambda": linkage.lambda_,
        "linkage.lambda_": linkage.lambda_,
        "linkage._Z6hiddenPf": linkage.hidden,
        "linkage.geo::scale": linkage.geo_scale,
        "linkage.scale": linkage.geo_scale,
        "linkage.geo::fill<float, 4>": linkage.fill.of("float", 4),
    }.items():
        assert stdlib.kernel(name) is expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ops.run", r"ambiguous; write .*nn\.ops\.run or .*vision\.ops\.run"),
        ("linkage.plane", "has no kernel plane; did you mean plain"),
        ("linkage.twice", "has no kernel twice"),
        ("linkage.counter", "has no kernel counter"),
        ("lnkage.plain", r"did you mean linkage\.plain"),
    ],
)
def test_unknown_names(names, name, message):
    with pytest.raises(KeyError, match=message):
        stdlib.kernel(name)


@pytest.mark.parametrize("code", [PTX, PTX.encode() + b"\0"])
def test_registered_ptx_is_checked_by_size(cuda, code):
    assert stdlib.register("mine", code).functions == ("add", "other")
    add, array = stdlib.kernel("mine.add"), Interface("int8")
    for n, bits in (2**32 - 1, 1.0), (-1, 0x3F800000), (np.int64(-1), np.float32(1)):
        add[1, 1](n, 2, array, bits, b"ab")
        expected = struct.pack("<ifQf2s", -1, 2, array.address, 1, b"ab")
        assert cuda.launches[-1].data == expected
    assert add.pack(0, 0, 7, 0, np.float16(0))[8:16] == struct.pack("<Q", 7)
    assert pickle.loads(pickle.dumps(add)) is add


@pytest.mark.parametrize(
    ("args", "kind", "message"),
    [
        ((1.5, 0, None, 0, b"ab"), TypeError, "arg0 is `.u32` but got a float"),
        ((2**32, 0, None, 0, b"ab"), OverflowError, "holds -2147483648 to 4294967295"),
        ((Interface(), 0, None, 0, b"ab"), TypeError, "but got an array"),
        ((0, 0, 1.5, 0, b"ab"), TypeError, "arg2 is `.u64` but got a float"),
        ((0, 0, np.zeros(1), 0, b"ab"), TypeError, "host memory"),
        ((0, 0, None, 0, b"a"), ValueError, "pass a buffer of 2 bytes"),
        ((0,), TypeError, "takes 5 arguments but got 1"),
    ],
)
def test_registered_ptx_refuses(args, kind, message):
    stdlib.register("mine", PTX)
    with pytest.raises(kind, match=message):
        stdlib.kernel("mine.add").pack(*args)


def test_the_function_list_limits_what_is_offered():
    assert stdlib.register("mine", PTX, ["add"]).ptx == PTX
    with pytest.raises(KeyError, match="no kernel other"):
        stdlib.kernel("mine.other")


def test_wrong_registrations(names):
    for arguments, kind, message in [
        (("mine", PTX, ["ad"]), ValueError, "no entry ad; did you mean add"),
        (("mine", PTX, "add"), TypeError, "takes a list of names"),
        (("mine", "kernels.ptx"), ValueError, "is not PTX, a cubin or a fatbin"),
        (("mine", None), TypeError, "expected PTX text or bytes but got None"),
        ((f"{names.__name__}.linkage", PTX), ValueError, "is a generated module"),
    ]:
        with pytest.raises(kind, match=message):
            stdlib.register(*arguments)
    assert "mine" not in stdlib.modules()


class Listing(FakeDriver):
    """A driver that lists one kernel, `k`, with no parameters, in any cubin."""

    def cuModuleGetFunctionCount(self, module):
        return OK, 1

    def cuModuleEnumerateFunctions(self, count, module):
        return OK, [0]

    def cuFuncLoad(self, function):
        return (OK,)

    def cuFuncGetName(self, function):
        return OK, b"k"

    def cuFuncGetParamInfo(self, function, index):
        return Status.CUDA_ERROR_INVALID_VALUE, 0, 0


def test_a_registered_cubin_launches(install_driver, toolkit, tmp_path):
    (tmp_path / "a.cu").write_text('extern "C" __global__ void k() {}')
    command = [toolkit.program, "-cubin", "-arch=sm_90", "a.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)
    cuda = install_driver([90], kind=Listing)
    stdlib.register("mine", (tmp_path / "a.cubin").read_bytes())
    stdlib.kernel("mine.k").configure(2, 32, dependent=True)()
    assert (cuda.launches[-1].grid, cuda.launches[-1].attributes) == ((2, 1, 1), ())


def test_a_cubin_is_asked_for_its_kernels_only_at_first_use(install_driver):
    install_driver([80], version=(12, 2))
    module = stdlib.register("mine", b"\x7fELF...")
    with pytest.raises(RuntimeError, match=r"only a driver for CUDA 12\.4"):
        assert module.functions


def test_importing_and_registering_stay_light(build):
    program = f"""
import sys
from cudagen import stdlib
from generated import typed
stdlib.register("mine", {PTX!r})
stdlib.kernel("saxpy").pack(1, 2, None, None)
heavy = "black", "jinja2", "numpy", "torch", "cupy", "cuda.bindings", "cudagen.generator"
print([name for name in heavy if name in sys.modules])
"""
    assert build("signatures").python("-c", program).text == "[]\n"


def test_a_plain_launch_imports_no_feature_that_it_does_not_use(build):
    program = """
import sys
from generated import typed
typed.saxpy.pack(1, 2, None, None)
features = "contracts.bounds", "dispatch.function", "frameworks.routing", "schema.effects"
unused = *(f"cudagen.runtime.{name}" for name in features), "difflib", "hashlib"
print([name for name in unused if name in sys.modules])
"""
    assert build("signatures").python("-c", program).text == "[]\n"


def test_a_later_format_says_what_to_upgrade(tree):
    tree.write({"a.cu": kernel("k")}).generate()
    path = tree.output / "__init__.py"
    path.write_text(path.read_text().replace("format=", "format=99, novel="))
    with pytest.raises(ImportError, match=r"format 99.*Upgrade cudagen"):
        tree.load()
