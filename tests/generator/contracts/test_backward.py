"""What a `@backward` line may name."""

import re

import pytest

FORWARD = """
/// @call x[n], dt, bias[n] = None -> y[n]
/// @let step = x.stride(0)
/// @let twice = 2 * step
/// @scratch kept[n]
/// @threads n
/// @backward {}
__global__ void {}(int n, int twice, const float* x, float dt, const float* bias, float* y, float* kept) {{}}
"""


def backward(name, inputs, output):
    params = "".join(f"const float* {each}, " for each in inputs.split())
    return f"""
/// @call {", ".join(f"{each}[n]" for each in inputs.split())}, dt -> {output}[n]
/// @threads n
__global__ void {name}(int n, float dt, {params}float* {output}) {{}}
"""


OTHERS = "\n__global__ void bare() {}" + "".join(
    backward(*each)
    for each in [
        ("right", "dy x y kept", "dx"),
        ("again", "grad_y", "grad_x"),
        ("takes_other", "dz", "dx"),
        ("takes_input", "dx", "grad_x"),
        ("takes_stride", "dy twice", "dx"),
        ("takes_optional", "dy bias", "dx"),
        ("gives_other", "dy", "dkept"),
    ]
)
MISTAKES = {
    "rihgt": "has no kernel rihgt; did you mean right",
    "bare": "bare is not a function",
    "takes_other": "takes_other takes dz, which is not an array",
    "takes_input": "If it gives that gradient, put it after a `->`",
    "takes_stride": "may get a copy of that array. Give it its own `@let twice`",
    "takes_optional": "may be called without. Add `= None`",
    "gives_other": "gives dkept, which is the gradient of no input",
    "right, again": "right and again both give the gradient of x",
}


def test_mistakes(tree):
    forwards = (FORWARD.format(names, f"k{i}") for i, names in enumerate(MISTAKES))
    status, text = tree.write({"a.cu": "".join(forwards) + OTHERS}).run()
    found = re.findall(r"a.cu:\d+: error: (.*)\n +@backward (.*)", text)
    assert status and [names for _, names in found] == list(MISTAKES)
    assert all(MISTAKES[names] in problem for problem, names in found)


@pytest.mark.parametrize("written", ["k_back", "*_back", "outer::k_back"])
def test_a_name_is_looked_up_as_cpp_would(tree, written):
    inner = FORWARD.format(written, "k") + backward("k_back", "dy", "dx")
    source = f"namespace outer {{{inner}}}" + backward("k_back", "wrong", "dx")
    tree.write({"a.cu": source}).generate()
    assert '"backward": ["outer::k_back"]' in (tree.output / "a.py").read_text()
