import inspect
import json
import re
import shutil
import sys
import zlib

import numpy as np
import pytest
from support.trees import CASES, REPOSITORY, Tree
from support.waiting import wait_for

import cudagen


def generated(name, folder, arch):
    tree = Tree(folder, arch)
    shutil.copytree(REPOSITORY / "examples" / name, tree.root, dirs_exist_ok=True)
    result = tree.command()
    assert (result.status, "warning" in result.text) == (0, False), result.text
    return tree


def test_the_layer_and_the_renderer_generate(tmp_path):
    layers = generated("torch_layer", tmp_path / "layer", "80").load().layers
    x = np.zeros((3, 8), "float32")
    assert layers.swiglu.explain(x, x).outputs == {"y": ((3, 8), "float32")}
    assert layers.rms_norm.explain(x, x[0]).grid == (3, 1, 1)
    render = generated("renderer", tmp_path / "renderer", "80").load().render
    assert len(bytes(render.Julia(seed=(0, 0), steps=1))) == 16
    pixels = np.zeros((36, 64, 3), "uint8")
    with cudagen.emulate():
        render.julia.set(render.Julia(seed=(-0.8, 0.156), steps=50))
        render.render(pixels)
    assert len(np.unique(pixels[18])) > 10


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            path.parent.name, marks=[pytest.mark.naga] * ("search" in path.parts)
        )
        for path in sorted(REPOSITORY.glob("examples/*/pyproject.toml"))
        if path.parent.name != "attention"  # It takes a minute, in `make verify`.
    ],
)
def test_an_example_has_no_fault(tmp_path, monkeypatch, name):
    monkeypatch.syspath_prepend(CASES / "torch")  # stand-ins for torch's headers
    result = generated(name, tmp_path, "80").command("verify")
    if name == "tma":  # The emulator has no wgmma and no tensor maps.
        assert re.match(r"unverified +hopper.linear .* cannot be emulated", result.text)
    else:
        assert result.status == 0, result.text


def trained(framework, folder, arch, **variables):
    """Train a layer, check our losses against the framework's own, and return those."""
    pytest.importorskip(framework)
    tree = generated(f"{framework}_layer", folder, arch)
    result = tree.python("-W", "ignore", "layer.py", **variables)
    assert result.status == 0, result.text
    lines = [line for line in result.text.splitlines() if line.startswith("step")]
    losses = np.array([re.findall(r"\d+\.\d+", line) for line in lines], float)
    own, eager, compiled = losses.T
    np.testing.assert_allclose([eager, compiled], [own, own], rtol=0.01)
    return own


@pytest.mark.gpu
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_layer_learns_as_the_frameworks_own_does(tmp_path, framework):
    losses = trained(framework, tmp_path, None)
    assert losses[-1] < losses[0] / 3


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_layer_learns_in_the_emulator(tmp_path, framework):
    losses = trained(framework, tmp_path, "80", CUDAGEN_EMULATE="1")
    assert losses[-1] < 0.8 * losses[0]


def test_the_matrix_multiplies_generate(tmp_path):
    blas = generated("tuned_gemm", tmp_path / "gemm", "90").load().blas
    a = np.zeros((256, 256), "float32")
    assert blas.gemm.explain(a, a).grid == (4, 4, 1) and len(blas.FUNCTIONS) == 1
    hopper = generated("tma", tmp_path / "tma", None).load().hopper
    x = a.astype("bfloat16")
    assert hopper.linear.explain(x, x[:6]).outputs == {"y": ((256, 6), "bfloat16")}


@pytest.mark.gpu
def test_the_tuned_multiply_beats_its_default(tmp_path, torch):
    tree = generated("tuned_gemm", tmp_path, None)
    (tree.kernels / "blas.tuned.json").unlink(missing_ok=True)
    result = tree.python("tune.py")
    assert result.status == 0, result.text
    assert "times as fast" in result.text and "is wrong" not in result.text
    assert len(json.loads((tree.kernels / "blas.tuned.json").read_text())) == 3 + 1
    assert tree.command("--check").status == 0


@pytest.mark.gpu
def test_the_tma_kernel_is_right_on_a_side_stream_and_compiled(tmp_path, hopper):
    result = generated("tma", tmp_path, None).python("-W", "ignore", "linear.py")
    assert (result.status, result.text.count("relative error")) == (0, 5), result.text


RUN_NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell()
for cell in json.load(open(sys.argv[1]))["cells"][: int(sys.argv[2])]:
    if cell["cell_type"] == "code":
        shell.run_cell("".join(cell["source"])).raise_error()
shell.run_cell(sys.argv[3]).raise_error()
"""


def notebook(tree, cells, afterwards):
    path, home = REPOSITORY / "examples/tuning.ipynb", str(tree.root)
    result = tree.python(
        "-c", RUN_NOTEBOOK, path, str(cells), afterwards, IPYTHONDIR=home
    )
    assert result.status == 0, result.text
    return result.text


def test_the_notebooks_cell_is_a_function(tree):
    code = "import numpy; print(row_norms.explain(numpy.zeros((5, 9), 'f')).block)"
    assert notebook(tree, 4, code).endswith("(32, 1, 1)\n")


@pytest.mark.gpu
def test_the_notebook_ends_with_a_tuned_function(tmp_path, torch):
    pytest.importorskip("IPython")
    tree, block = Tree(tmp_path, None), "print(row_norms.explain(x).block[0])"
    said = notebook(tree, 99, f"print(report.best['THREADS']); {block}")
    best, used = map(int, said.split()[-2:])
    assert best == used > 32
    assert notebook(tree, 5, block).split()[-1] == str(best)  # after a restart


@pytest.mark.wgpu
def test_the_search_runs_with_no_gpu_and_has_one_signature(tmp_path):
    tree = generated("search", tmp_path, "80")
    result = tree.python("search.py")
    assert result.status == 0, result.text
    assert "nearest to row 42: 42 (1.000)" in result.text
    package, rows = tree.load(), np.zeros((70, 8), "float32")
    for cosine in package.cuda.search.cosine, package.wgsl.search.cosine:
        assert str(inspect.signature(cosine)) == "(matrix, query, *, scores=None)"
        assert cosine.explain(rows, rows[0]).outputs == {"scores": ((70,), "float32")}


def test_the_twins_have_the_same_kernels():
    one, other = REPOSITORY.glob("examples/*_layer/kernels/layers.cu")
    assert one.read_text() == other.read_text()


@pytest.mark.gpu
def test_the_renderer_draws_again_on_a_save(tmp_path):
    pytest.importorskip("cupy")
    tree = generated("renderer", tmp_path, None)
    process = tree.start("draw.py", "--watch")

    def next_image():
        wait_for(
            lambda: process.poll() is not None
            or "render.render" in process.stdout.readline()
        )
        return zlib.decompress((tree.root / "julia.png").read_bytes()[41:-16])

    try:
        first = next_image()
        palette = tree.kernels / "palette.cu"
        palette.write_text(palette.read_text().replace("3.8f", "1.0f"))
        second = next_image()
    finally:
        process.kill()
        process.communicate()
    row = slice(360 * 3841 + 1, 361 * 3841)
    assert len(set(first[row])) > 50
    # Red is as it was, so the constant was set again; blue is new.
    assert (first[row][::3], True) == (
        second[row][::3],
        first[row][2::3] != second[row][2::3],
    )


@pytest.mark.gpu
def test_the_shipped_kernel_runs(tmp_path):
    pytest.importorskip("cupy")
    program = """
import cupy, thresholding
values = cupy.arange(4, dtype="float32")
thresholding.threshold(values, 2)
print(values.tolist())
"""
    tree = generated("wheel", tmp_path, None)
    assert tree.python("-c", program, PYTHONPATH="src").text == "[0.0, 0.0, 2.0, 3.0]\n"


def test_the_extension_of_the_manual_becomes_a_pure_wheel(shell, tmp_path):
    """With stand-ins for torch's headers. The next test has the real ones."""
    pytest.importorskip("hatchling")
    project = shutil.copytree(REPOSITORY / "examples/torch_extension", tmp_path / "e")
    files = "".join(path.read_text() for path in project.rglob("*.*"))
    steps = (
        (REPOSITORY / "docs/guides/moving.md")
        .read_text()
        .partition("a torch extension\n")[2]
    )
    shown = re.findall(r"(?ms)^```(?:cuda|toml|py)\n(.*?)^```", steps)
    assert (len(shown), [block for block in shown if block not in files]) == (5, [])

    build = "-m", "build", "--wheel", "--no-isolation", "--skip-dependency-check"
    path = f"{CASES / 'torch'}:{REPOSITORY}"
    shell(project, sys.executable, *build, PYTHONPATH=path)
    (wheel,) = (project / "dist").glob("fused-1.0-py3-none-any.whl")
    program = """
import fused, numpy
x = numpy.zeros((3, 8), "float16")
plan = fused.bias_relu.explain(x, x[0])
print(len(fused.bias_relu.members), plan.kernel.name, plan.outputs)
"""
    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    assert shell(tmp_path, sys.executable, "-c", program, PYTHONPATH="site") == (
        "3 bias_relu_kernel<c10::Half> {'out': ((3, 8), 'float16')}\n"
    )


@pytest.mark.gpu
def test_the_extension_runs_as_the_manual_says(tmp_path, torch):
    page = (REPOSITORY / "docs/guides/moving.md").read_text()
    session = re.search(r"(?ms)^```pycon\n(.*?)^```", page)[1]
    tree = generated("torch_extension", tmp_path, None).write({"session.txt": session})
    result = tree.python("-m", "doctest", "kernels/session.txt", PYTHONPATH="src")
    assert result.status == 0, result.text
