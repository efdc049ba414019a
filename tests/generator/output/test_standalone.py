import ast
import shutil
import sys
from pathlib import Path

import cuda.bindings
import pytest
from support.checks import assert_formatted
from support.fake_arrays import Interface
from support.trees import REPOSITORY, kernel

PROGRAM = """
import ctypes, importlib.util, pickle
assert not importlib.util.find_spec("cudagen")
import one, outer.two
from one import cudagen
from outer.two import cudagen as other

for package, runtime in (one, cudagen), (outer.two, other):
    k = package.nn.a.k
    assert runtime.stdlib.kernel("a.k") is pickle.loads(pickle.dumps(k)) is k
    assert list(runtime.stdlib.modules()) == [f"{package.__name__}.nn.a"]
    print(k.pack(cudagen.raw(ctypes.c_void_p(8))).hex())
try:
    one.nn.a.k[1, 1](None)
except cudagen.CudaError as error:
    print(error)
print(*(name for name in cudagen.__all__ if getattr(cudagen, name)))
"""


def test_two_standalone_packages_need_only_the_bindings(tree, tmp_path):
    tree.write({"nn/a.cu": kernel("k")}).generate("--standalone")
    assert_formatted(tree)
    site = tmp_path / "site"
    for name in "one", "outer/two":
        shutil.copytree(tree.output, site / name)
    (site / "cuda").symlink_to(Path(cuda.bindings.__path__[0]).parent)
    result = tree.python(
        "-S", "-c", PROGRAM, PYTHONPATH=str(site), CUDA_VISIBLE_DEVICES=""
    )
    *packed, failure, names = result.text.splitlines()
    assert packed == ["0800000000000000"] * 2, result.text
    assert "no NVIDIA driver" in failure or "No GPU is visible" in failure
    assert (
        names
        == "CudaError KernelFault emulate profile raw stdlib strided tensor_map torch_op"
    )


def test_the_runtime_goes_when_it_is_no_longer_wanted(tree):
    tree.write({"a.cu": kernel("k")}).generate("--standalone")
    assert tree.run("--check", "--standalone").status == 0
    tree.generate()
    assert sorted(path.name for path in tree.output.iterdir()) == [
        "__init__.py",
        "a.py",
        "manifest.json",
    ]


def test_the_runtime_imports_only_itself_and_the_standard_library():
    runtime = REPOSITORY / "cudagen/runtime"
    outside = set()
    naming_others = {runtime / "backends/wgpu/libraries.py", runtime / "bundling.py"}
    for path in {*runtime.rglob("*.py")} - naming_others:
        depth = len(path.relative_to(runtime).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                outside.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not 0 < node.level <= depth:
                outside.add("." * node.level + node.module)
    assert {
        n for n in outside if n.partition(".")[0] not in sys.stdlib_module_names
    } == {"cuda.bindings"}


@pytest.mark.parametrize("contract", ["", "/// @call y[n]\n/// @threads n\n"])
def test_the_copy_runs_kernels_with_a_contract_and_without(tree, contract):
    tree.write({"a.cu": contract + kernel("k")}).generate("--standalone")
    k = tree.load().a.k
    assert k.pack(Interface()) == Interface().address.to_bytes(8, "little")
    if contract:
        assert k.explain(Interface()).grid == (1, 1, 1)
    else:
        with pytest.raises(TypeError, match="needs a grid and a block"):
            k(Interface())
