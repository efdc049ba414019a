"""`cudagen sanitize`, with a fake sanitizer unless there is a GPU."""

import sys

import pytest
from support.trees import script

# This fake prints its options, writes $REPORT as its log, and runs the command. It
# loses the command's status, as the real one does when CUDA was not used.
SANITIZER = """
while [ "${1#--}" != "$1" ]; do
  if [ "$1" = --log-file ]; then printf %s "$REPORT" > "$2"; else echo "$1 $2"; fi
  shift 2
done
"$@" || true
"""
CUPY = """
import types
cuda = types.SimpleNamespace(set_allocator=lambda allocator: print("allocator", allocator))
"""
OVERRUN = """\
__global__ void fill(int n, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= n) y[i] = 1;
}
"""


@pytest.fixture
def sanitize(tree, tmp_path):
    home = script(tmp_path / "cuda/bin/compute-sanitizer", SANITIZER).parents[1]
    tree.write({"pyproject.toml": f'[tool.cudagen]\ncuda-home = "{home}"'})

    def sanitize(code, **variables):
        command = "-m", "cudagen", "sanitize", "--", sys.executable, "-c", code
        return tree.python(*command, **variables)

    return sanitize


def test_pools_are_off_and_the_status_is_the_commands(sanitize, tree):
    tree.write({"cupy.py": CUPY, "sitecustomize.py": "print('customised')"})
    code = (
        "import cupy, os; print(os.environ['PYTORCH_NO_CUDA_MEMORY_CACHING']); exit(7)"
    )
    path = f"{tree.kernels}:{sys.modules['cudagen'].__path__[0]}/.."
    result = sanitize(code, PYTHONPATH=path)
    assert result.status == 7
    assert result.text.endswith("customised\nallocator None\n1\n")
    assert sanitize("import os; os.kill(os.getpid(), 9)").status == 128 + 9
    assert sanitize("").status == 0
    assert sanitize("", REPORT="========= ERROR SUMMARY: 2 errors").status == 1
    for errors in 0, 1:
        races = f"RACECHECK SUMMARY: 1 hazard displayed ({errors} errors, 1 warning)"
        assert sanitize("", REPORT=races).status == errors


def test_it_waits_however_late_the_command_first_uses_cuda(sanitize):
    assert "--launch-timeout 0" in sanitize("").text.splitlines()


@pytest.mark.parametrize("line", ["", " in a.cu:3"])
def test_a_report_with_no_line_points_to_debug(sanitize, line):
    report = f"========= Invalid __global__ write\n=========     at fill(int, float *)+0x90{line}\n"
    text = sanitize("", REPORT=report).text
    assert report in text
    assert ("fill(int, float *) has no line numbers" in text) == (not line)


def test_what_is_missing_is_named(tree, tmp_path):
    tree.write({"pyproject.toml": f'[tool.cudagen]\ncuda-home = "{tmp_path}"'})
    result = tree.command("sanitize", "--", "python", PATH="")
    assert (result.status, "cuda-sanitizer-api" in result.text) == (2, True)
    script(tmp_path / "bin/compute-sanitizer", "")
    assert (
        "train.py is not a program" in tree.command("sanitize", "--", "train.py").text
    )
    assert tree.command("sanitize").status == 2
    result = tree.command("sanitize", "--", "true")
    assert (result.status, "could not run the command" in result.text) == (2, True)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("library", "array", "flags"),
    [
        ("torch", "torch.empty(128, device='cuda')", ["--debug"]),
        ("cupy", "cupy.empty(128, 'float32')", ["--debug"]),
        ("cupy", "cupy.empty(100, 'float32')", []),
    ],
)
def test_an_overrun_of_one_element_is_named(build_here, library, array, flags):
    pytest.importorskip(library)
    tree = build_here({"a.cu": OVERRUN}, *flags)
    code = f"""import {library}
y, after = {array}, {array}
from generated import a
a.fill[1, 256](len(y), y)
y.tolist()"""
    result = tree.python("-m", "cudagen", "sanitize", "--", sys.executable, "-c", code)
    if "is in no CUDA toolkit" in result.text:
        pytest.skip("needs compute-sanitizer")
    assert result.status in (1, 134), result.text  # torch aborts as it frees y.
    assert "Invalid __global__ write of size 4" in result.text
    assert "at fill(int, float *)" in result.text
    assert ("in a.cu:3" if flags else "generate again with --debug") in result.text
    status = "-m", "cudagen", "sanitize", "--", sys.executable, "-c", "exit(7)"
    assert tree.python(*status).status == 7
