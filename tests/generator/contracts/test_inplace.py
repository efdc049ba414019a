"""`@inplace` names an input that is only read, and an array that is written."""

import re

import pytest
from support.contracts import contracts_in
from support.trees import Tree

SOURCE = """
/// @call x[n], const y[n], sum[n] -> out[n]
/// @inplace x -> out, y -> out
/// @inplace x -> sum
/// @threads n
__global__ void several(int n, const float* x, float* y, float* sum, float* out) {}

/// @call x[n], y[n] -> out[n]
/// @inplace x -> out, y -> out
/// @threads n
template <class Y> __global__ void add(int n, const float* x, Y y, float* out) {}
template __global__ void add(int, const float*, const float*, float*);
template __global__ void add(int, const float*, float, float*);

/// @call x, n -> out[n]
/// @inplace x -> out
/// @threads n
#define FILL(name, X) __global__ void name(int n, X x, float* out) {}
FILL(from_array, const float*)
FILL(from_scalar, float)
"""
MISTAKES = {
    "x": "write it as `@inplace x -> out`",
    "x -> out -> sum": "write it as `@inplace x -> out`",
    "x -> otu": "otu is not an input or output of @call; did you mean out",
    "x -> room": "room is not an input or output",
    "out -> x": "out is an output, but the left",
    "gain -> out": "gain is not an array",
    "sum -> out": r"may write sum.*write `const sum\[n\]`",
    "x -> x": "does not write x",
    "x -> gain": "does not write gain",
}


def test_each_kernel_gets_the_pairs_that_apply_to_it(tree):
    tree.write({"a.cu": SOURCE}).generate()
    contracts = contracts_in(tree.output / "a.py")
    assert {
        name: list(map(tuple, each.inplace)) for name, each in contracts.items()
    } == {
        "several": [("x", "out"), ("y", "out"), ("x", "sum")],
        "add<float const*>": [("x", "out"), ("y", "out")],
        "add<float>": [("x", "out")],
        "from_array": [("x", "out")],
        "from_scalar": [],
    }


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    source = "".join(f"""
/// @call x[n], sum[n], gain -> out[n]
/// @scratch room[n]
/// @inplace {pair}
/// @threads n
__global__ void k{index}(int n, const int* x, int* sum, int gain, int* room, int* out) {{}}
""" for index, pair in enumerate(MISTAKES))
    text = Tree(tmp_path_factory.mktemp("inplace")).write({"a.cu": source}).run().text
    found = re.findall(r"error: (.*)\n +@inplace (.*)", text)
    return {pair: problem for problem, pair in found}


@pytest.mark.parametrize("pair", MISTAKES)
def test_any_other_pair_is_a_mistake(reported, pair):
    assert re.search(MISTAKES[pair], reported[pair])
