"""Pickles of what `cudagen.compile` and `cudagen.tune` return open in later releases.

Each `compiled.pickle` is a dict of one module and its parts. `SOURCE` and
`SETTINGS` are what it was compiled from.
"""

import io
import pickle
from pathlib import Path

import numpy as np
import pytest

import cudagen
from cudagen.generator.project.settings import Folder, Settings
from cudagen.runtime.frozen import PATHS, TOOL_PATHS
from cudagen.runtime.modules.module import registry
from cudagen.tools.compile import pickles

HERE = Path(__file__).parent

SOURCE = """
#include <cuda_fp16.h>
enum class Mode { Add = 1, Multiply = 2 };
struct Step { Mode mode; float by; };
constexpr int TILE = WIDTH;
__device__ float gain = 1;

__global__ void apply(Step step, float* y) {
  float& own = y[threadIdx.x];
  own = gain * (step.mode == Mode::Add ? own + step.by : own * step.by);
}

/// Doubles each item.
/// @call x[n] -> y[n]
/// @threads n
__global__ void twice(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}

template <class T> __global__ void fill(T* y, T value) { y[threadIdx.x] = value; }
template <int N> __global__ void offset(int* y) { y[threadIdx.x] = N + TILE; }
"""
SETTINGS = Settings(
    arch=("80",),
    define=("WIDTH=8",),
    std="c++20",
    math="precise",
    compiler="nvrtc",
    min_driver="12.0",
    instantiate=("fill<int>", "fill<float>"),
    constants=("TILE",),
)


def stored(name, format=2):
    return pickle.loads((HERE / f"{format}/pickles/{name}.pickle").read_bytes())


@pytest.fixture(params=["format 2", "format 3", "pickled again"])
def parts(request):
    """Return the stored module and its parts, as a process that is new to them would."""
    registry.unlisted.clear()
    parts = stored("compiled", 3 if request.param == "format 3" else 2)
    if request.param != "pickled again":
        return parts
    data = pickle.dumps(parts)
    registry.unlisted.clear()
    return pickle.loads(data)


def test_a_module_is_whole(parts):
    ops = parts["module"]
    assert (parts["kernel"], parts["function"]) == (ops.apply, ops.twice)
    assert parts["family"] is ops.fill and parts["instance"] is ops.fill.of("int")
    assert parts["enum"] is ops.Mode.Add and type(parts["struct"]) is ops.Step
    assert ops.TILE == 8 and "Doubles each item." in ops.twice.__doc__
    request = ops.__cudagen_module__.compiled.request
    assert request.text.decode() == SOURCE
    assert request.settings._replace(contracts=SETTINGS.contracts) == SETTINGS


def test_its_kernels_run(parts):
    y = np.ones(4, np.float32)
    with cudagen.emulate():
        pickle.loads(pickle.dumps(parts["module"].gain)).set(10)
        parts["launch"](parts["struct"], y)
        assert parts["function"](y).tolist() == [60] * 4


def test_its_machine_code_is_launched(parts, install_driver):
    cuda = install_driver([80])
    parts["instance"][1, 4](None, 7)
    assert cuda.launches[0].image.startswith(b"\x7fELF")


def test_it_builds_a_missing_instance(parts):
    y = np.zeros(4, np.int32)
    with cudagen.emulate():
        parts["template"].of(100)[1, 4](y)
    assert y.tolist() == [108] * 4


def test_its_function_of_steps_runs():
    with cudagen.emulate():
        assert stored("compiled", 3)["steps"](np.float32([1, 2])).tolist() == [4, 8]


@pytest.mark.parametrize(("format", "others"), [(2, []), (3, ["tuned.back"])])
def test_a_tuning_report_is_whole(format, others):
    report = stored("report", format)
    assert [each.title for each in report.others] == others
    assert (report.best, report.default) == ({"BLOCK": 128}, {"BLOCK": 64})
    assert [each.seconds for each in report.candidates] == [4e-6, 8e-6, None]
    assert report.path.as_posix() == "kernels/tuned.tuned.json"
    assert "does not launch: too many threads" in repr(report)


@pytest.mark.parametrize("name", ["compiled", "report"])
def test_a_pickle_opens_before_cudagen_is_imported(name, tree):
    program = "import pickle, sys; print(len(pickle.load(open(sys.argv[1], 'rb'))))"
    result = tree.python("-c", program, HERE / f"2/pickles/{name}.pickle")
    assert result == (0, f"{len(stored(name))}\n")


def test_new_pickles_name_only_frozen_paths():
    def named_by(value):
        named = set()

        class Unpickler(pickle.Unpickler):
            def find_class(self, module, name):
                named.add(f"{module}.{name}")
                return super().find_class(module, name)

        Unpickler(io.BytesIO(pickle.dumps(value))).load()
        return named

    parts = stored("compiled", 3)
    assert named_by(parts["module"]) == {"cudagen.tools.compiling.restore_module"}
    reports = stored("report", 3), stored("verification", 3)
    named = named_by([parts, parts["module"].gain, reports])
    paths = {f"cudagen.runtime.{module}": PATHS[module] for module in PATHS}
    paths |= TOOL_PATHS
    frozen = {f"{module}.{name}" for module in paths for name in paths[module]}
    assert {name for name in named if name.startswith("cudagen")} <= frozen


@pytest.fixture
def compiled():
    return stored("compiled")["module"].__cudagen_module__.compiled


def test_no_key_of_a_pickled_module_goes(compiled):
    data = pickles.to_data(compiled.request, compiled.artifact)
    request, artifact = data["request"], data["artifact"]
    for record, keys in [
        (request, "display_name path text settings uses_tuned_file"),
        (request["settings"], "arch cubin include define std math debug flags"),
        (request["settings"], "compiler cuda_home cuda_version ccbin launcher"),
        (request["settings"], "min_driver min_arch instantiate constants contracts"),
        (artifact, "identity description images ptx functions exports inputs"),
        (artifact, "folders warnings tuned_digest"),
        (artifact["images"][0], "kind target driver content packed"),
        (artifact["exports"][0], "kind name python_names doc value is_listed"),
        (artifact["exports"][0], "cpp_name enumerators"),
        (artifact["inputs"], "tracked unread machine probed searched"),
    ]:
        assert set(keys.split()) <= set(record)


def test_paths_are_pickled_as_text(compiled, tmp_path):
    settings = SETTINGS._replace(include=(Folder("inc", tmp_path),), cuda_home=tmp_path)
    request = compiled.request._replace(settings=settings)
    data = pickles.to_data(request, compiled.artifact)
    assert b"pathlib" not in pickle.dumps(data)
    assert pickles.from_data(data) == (request, compiled.artifact)


def test_a_later_format_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="Upgrade cudagen"):
        pickles.from_data({"format": pickles.FORMAT + 1})
