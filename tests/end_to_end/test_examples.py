import shutil
import zlib

import pytest
from support.trees import REPOSITORY, Tree
from support.waiting import wait_for


def generated(name, folder, arch):
    tree = Tree(folder, arch)
    shutil.copytree(REPOSITORY / "examples" / name, tree.root, dirs_exist_ok=True)
    result = tree.command()
    assert (result.status, "warning" in result.text) == (0, False), result.text
    return tree


def test_the_layer_and_the_renderer_generate(tmp_path):
    swiglu = generated("torch_layer", tmp_path / "layer", "80").load().swiglu
    assert len(swiglu.forward.members) == len(swiglu.backward.members) == 2
    render = generated("renderer", tmp_path / "renderer", "80").load().render
    assert len(bytes(render.Julia(seed=(0, 0), steps=1))) == 16
    assert render.julia.name == "julia"


@pytest.mark.gpu
def test_the_layer_learns(tmp_path):
    pytest.importorskip("torch")
    result = generated("torch_layer", tmp_path, None).python("-W", "ignore", "layer.py")
    assert result.status == 0, result.text
    lines = [line for line in result.text.splitlines() if line.startswith("step")]
    first, *_, last = (float(line.split()[-1]) for line in lines)
    assert last < first / 5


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
