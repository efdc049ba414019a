"""Packages that earlier releases generated still import, check and run."""

import io
import json
import pickle
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from support import fake_arrays
from support.fake_arrays import Interface, shaped
from support.trees import kernel

import cudagen
from cudagen import stdlib
from cudagen.runtime.frozen import PATHS
from cudagen.runtime.modules.module import registry
from cudagen.runtime.schema.formats import FORMAT

FORMATS = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def earlier(request, tree):
    shutil.copytree(request.param, tree.root, dirs_exist_ok=True)
    return tree


def since(format):
    """Run a test only on the formats from this one on."""
    later = FORMATS[format - 1 :]
    return pytest.mark.parametrize(
        "earlier", later, indirect=True, ids=lambda p: p.name
    )


def test_every_format_is_kept():
    assert {path.name for path in FORMATS} == set(map(str, range(1, FORMAT + 1)))


def test_it_is_still_fresh_and_readable(earlier):
    assert earlier.command("--check", "--compiler", "nvcc").status == 0
    assert "geo::fill<int>" in earlier.command("inspect", "generated").text


def test_it_still_launches(earlier, install_driver):
    cuda = install_driver([90])
    package = earlier.load()
    module, y = package.nn.all, Interface()
    params = module.Params(
        flag=True, range=(1, 2), mode=module.Mode.Multiply, taps=[3, 4], source=None
    )
    module.gain.set(module.TILE)
    module.apply[1, 1](params, b"abcd", 0.5, y)
    stdlib.kernel(f"{package.__name__}.nn.all.geo::fill")[1, 1](Interface("int32"), 1)
    module.scale[1, 1](1.0, c=2.0)
    applied, filled, scaled = cuda.launches
    layout = "<?7x2fBx2h2xQ4se2xQ"
    assert applied.data == struct.pack(
        layout, 1, 1, 2, 200, 3, 4, 0, b"abcd", 0.5, y.address
    )
    assert b".target sm_80" in applied.image
    assert (filled.symbol, scaled.symbol) == (
        "_ZN3geo4fillIiEEvPT_S1_",
        "_ZN3geo5scaleEff",
    )
    assert module.gain.get() == 8


def test_it_runs_on_the_emulator(earlier):
    y = np.zeros(4, np.int32)
    with cudagen.emulate():
        earlier.load().nn.all.fill[1, 1](y, 7)
    assert y[0] == 7


@pytest.fixture
def unpickle(earlier, monkeypatch):
    """Pickles name their package, so here it goes by the name that it had."""
    for name in [name for name in sys.modules if name.split(".")[0] == "generated"]:
        monkeypatch.delitem(sys.modules, name)
    earlier.load("generated")
    yield lambda name: pickle.loads(
        (earlier.root / f"pickles/{name}.pickle").read_bytes()
    )
    for name in [name for name in sys.modules if name.split(".")[0] == "generated"]:
        del sys.modules[name]


def test_its_pickled_kernels_launches_and_structs_still_run(unpickle, install_driver):
    cuda, y = install_driver([80]), Interface()
    params, launch = unpickle("struct"), unpickle("launch")
    module = sys.modules["generated"].nn.all
    assert (unpickle("kernel"), unpickle("family")) == (module.apply, module.fill)
    assert unpickle("instance") is module.fill.of("int")
    assert unpickle("overload") is module.scale.members[1]
    launch(params, b"abcd", 0.5, y)
    unpickle("nothing")(params, b"abcd", 0.5, unpickle("view"))
    unpickle("subscript")(y, 1.0)
    applied, filled = cuda.launches
    assert applied[2:5] == ((2, 3, 1), (32, 1, 1), 16)
    assert applied.attributes == ("COOPERATIVE",)
    assert applied.data[:32] == struct.pack("<?7x2fBx2h2xQ", 1, 1, 2, 200, 3, 4, 0)
    assert filled[2:4] == ((4, 1, 1), (64, 1, 1))


@since(2)
def test_its_functions_still_run(unpickle, install_driver):
    cuda, reverse = install_driver([80]), unpickle("function")
    ops, forms = sys.modules["generated"].ops, sys.modules["generated"].forms
    x, y, z = (Interface(shaped([3, 65]), offset=at) for at in (0, 1024, 32768))
    reverse(x, out=y)
    ops.matmul(x, Interface(shaped([65, 65]), offset=1024), c=z)
    forms.derived(Interface(), y=Interface(offset=64))
    assert [launched[2:5] for launched in cuda.launches] == [
        ((3, 1, 1), (1024, 1, 1), 260),
        ((5, 1, 1), (16, 16, 1), 0),
        ((10, 1, 1), (8, 1, 1), 0),
    ]
    addresses = (each.address for each in (x, y, z))
    assert cuda.launches[1].data == struct.pack("3Q4i", *addresses, 3, 65, 65, 65)
    assert ops.shift.explain(x).outputs["total"] == ((), "float64")
    assert forms.convert.explain(x, dtype="int32").outputs["out"][1] == "int32"
    with pytest.raises(ValueError, match="needs 999"):
        ops.saxpy[1, 1](999, 1.0, x, y)


def tuned_launches(copy, cuda, tensor):
    for length in 8, 4096:
        copy(tensor(length))
    return [(each.grid[0], each.block[0]) for each in cuda.launches[-2:]]


@since(2)
def test_its_tuned_records_still_count(unpickle, cuda, tensor):
    assert tuned_launches(unpickle("tuned"), cuda, tensor) == [(1, 64), (64, 128)]


@since(2)
def test_its_project_is_built_again_with_its_tuned_file(earlier, cuda, tensor):
    tuned = earlier.kernels / "tuned.tuned.json"
    before = tuned.read_bytes()
    earlier.generate()
    copy = earlier.load().tuned.copy
    assert tuned_launches(copy, cuda, tensor) == [(1, 64), (64, 128)]
    assert tuned.read_bytes() == before


@since(2)
def test_it_is_protected_as_new_code_is(earlier, cuda, tensor, monkeypatch):
    tuned, x, y = earlier.load().tuned, tensor(8), tensor(8, offset=64)
    assert tuned.copy.explain(x, y=x).copied == ("x",)
    tuned.move[1, 1](x, y)
    assert (x.version, y.version) == (0, 1)
    points, ids = tensor(8, 3), tensor(8, dtype="int32")
    tuned.gather(points, ids)
    with pytest.raises(TypeError, match="a float16 array; convert it to float32"):
        tuned.gather(tensor(8, 3, dtype="float16"), ids)
    with pytest.raises(TypeError, match="a uint32 array; convert it to int32"):
        tuned.gather(points, tensor(8, dtype="uint32"))
    monkeypatch.setattr(fake_arrays.torch, "is_deterministic", True)
    tuned.copy(x)
    with pytest.raises(RuntimeError, match="gather adds floats atomically"):
        tuned.gather(points, ids)
    effects = registry[tuned.__name__].build().effects
    assert effects.of(tuned.gather.symbol).is_ordered
    assert not effects.of("move").is_ordered


@since(3)
def test_its_exact_record_counts_only_at_its_sizes(unpickle, cuda, tensor):
    copy = unpickle("tuned")
    copy(tensor(512)), copy(tensor(513))
    assert [each.block[0] for each in cuda.launches] == [64, 128]
    assert cuda.launches[0].grid[0] == 16


@since(3)
def test_its_steps_and_new_forms_still_run(unpickle):
    steps, pair = unpickle("module"), np.float32([[1, 2, 3, 4], [5, 6, 7, 8]])
    with cudagen.emulate():
        total, first = unpickle("steps")(pair)
        assert total == ((2 * pair[1] + 4) ** 3).sum() and (first == pair[0]).all()
        assert steps.lower(pair).tolist() == [6.5, 7, 7.5, 8]
        assert steps.cube(first)[1] is None
        slope = steps.cube(first, slope=True)[1]
        assert steps.cube_back(pair[1], slope).tolist() == [15, 72, 189, 384]
        assert steps.cube.explain(first, y=first).copied == ()
        with pytest.raises(ValueError, match="assumes `pair > 0`"):
            steps.lower(-pair)


@since(3)
def test_its_tags_for_frameworks_are_still_read(unpickle):
    description = registry[unpickle("module").__name__].build().description
    cube, total = (
        description.contracts[each.contract]
        for name in ("cube<float>", "sum")
        for each in description.kernels
        if each.name == name
    )
    assert (cube.batch, cube.autocast) == (["n"], "float32")
    assert total.deterministic == "sum_in_order"


@since(2)
def test_its_pickled_explanation_still_opens(unpickle):
    told = unpickle("explanation")
    assert told.kernel is sys.modules["generated"].ops.shift
    assert (told.block, told.values) == ((96, 1, 1), {"rows": 3, "cols": 65})


@since(3)
def test_its_pickled_faults_and_reports_still_open(unpickle):
    fault = unpickle("fault")
    assert (fault.kind, fault.line, fault.sizes) == ("bounds", 12, {"n": 4})
    assert unpickle("verification")[:2] == ("steps.sum_in_order", 1)
    assert "sum(cubes): sum, grid (1, 1, 1)" in repr(unpickle("steps_explanation"))
    assert unpickle("variable") is sys.modules["generated"].nn.all.gain


def test_its_pickled_results_still_open(unpickle):
    assert unpickle("params") == unpickle("kernel").params
    assert unpickle("params")[3].ctype == "float*"
    assert isinstance(unpickle("error"), cudagen.CudaError)
    assert unpickle("timings")["nn.all.apply"].mean == 0.5


def test_new_pickles_name_only_frozen_paths(unpickle, earlier):
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("cudagen"):
                named.add((module.removeprefix("cudagen.runtime."), name))
            return super().find_class(module, name)

    stored = {path.stem for path in earlier.root.glob("pickles/*")}
    # test_pickled_tools.py covers these. A fault goes by its public name.
    for name in stored - {"compiled", "report", "verification", "fault"}:
        Unpickler(io.BytesIO(pickle.dumps(unpickle(name)))).load()
    assert len(named) >= 9
    assert named <= {(module, name) for module in PATHS for name in PATHS[module]}


def test_all_new_output_has_the_latest_format(tree):
    tree.write({"a.cu": kernel("k")}).generate()
    assert json.loads((tree.output / "manifest.json").read_text())["format"] == FORMAT
    for name in "__init__.py", "a.py":
        assert f"format={FORMAT}" in (tree.output / name).read_text()
