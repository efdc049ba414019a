"""`cudagen doctor` and `cudagen inspect`."""

import json

import pytest
from support.trees import kernel

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.project.settings import Settings


@pytest.fixture
def tree(tree):
    return tree.write({"a.cu": kernel("k")})


def test_doctor(tree, toolkit, install_driver):
    install_driver([75, 90], version=(12, 0))
    result = tree.command("doctor")
    assert ("--min-driver 12.0" in result.text) == (toolkit.version > (12, 0))
    assert result.status == 0
    for expected in (
        f"{toolkit.program} (from ",
        "would be used",
        "host compiler: gcc",
        "device 1 (Fake GPU, compute capability 9.0)",
        "Launches\n  ",
    ):
        assert expected in result.text
    pure = tree.python("-m", "cudagen", "doctor", CUDAGEN_PURE_PYTHON="1")
    assert "Python: CUDAGEN_PURE_PYTHON is set" in pure.text


def test_inspect_reads_and_never_runs(tree):
    source = kernel(
        "k", "__shared__ float s[8]; s[threadIdx.x] = 1; __syncthreads(); *y = s[0];"
    )
    tree.write({"a.cu": source}).generate("--arch", "75,80", "--min-driver", "12.0")
    path = tree.output / "a.py"
    path.write_text("raise SystemExit(9)\n" + path.read_text())
    (module,) = json.loads(tree.command("inspect", "generated", "--json").text)[
        "modules"
    ]
    (described,) = module["kernels"]
    assert (module["name"], module["oldest_driver"]) == ("a", "12.0")
    assert described["params"] == [{"name": "y", "ctype": "float*"}]
    usage = described["targets"]["80"]
    assert (usage["shared"], usage["spills"]) == (32, 0)
    assert usage["registers"] > 0
    rows = [
        line.split() for line in tree.command("inspect", "generated").text.splitlines()
    ]
    assert ["80", str(usage["registers"]), "32", "0"] in rows
    path.write_text("oops(")
    assert "a.py is damaged" in tree.command("inspect", "generated").text
    assert tree.command("inspect", "kernels").status == 2


def test_doctor_accepts_nvrtc_alone(tree, tmp_path):
    nvrtc, home = find_toolkit(Settings(compiler="nvrtc")), tmp_path / "cu12"
    (home / "bin").mkdir(parents=True)
    (home / "bin/ptxas").symlink_to(nvrtc.ptxas)
    (home / "lib").symlink_to(nvrtc.program.parent)
    doctor = tree.command("doctor", "--cuda-home", home)
    assert (doctor.status, "problem: no" in doctor.text) == (0, False)
    assert "pass --compiler nvrtc" in doctor.text
    assert "targets: " in doctor.text
    refusal = tree.run("--cuda-home", home).text
    assert ("pass --compiler nvrtc" in refusal, "cu13]" in refusal) == (True, False)
