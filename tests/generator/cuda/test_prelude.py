import pytest
from support.trees import kernel

from cudagen.generator.cuda import prelude

SOURCES = {
    "types": "struct P { float4 v; size_t n; }; __global__ void k(P p, dim3* y) {}",
    "functions": kernel("k", "__syncthreads(); atomicAdd(y, expf(y[threadIdx.x]));"),
    # The headers have the better match, which makes this a pointer to int.
    "overload": """
        __device__ float __popc(float);
        extern "C" __global__ void k(decltype(__popc(1u))* y) {}
    """,
}


def signature_compiles(tree, source):
    log = tree.write({"a.cu": source}).generate("-v", "--force").text
    assert "size alone" not in log
    return log.count("--device-debug")


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_fewer_headers_give_the_same_module(tree, monkeypatch, source):
    shortened, shares = prelude.shortened, []

    def measured(text):
        shares.append(len(short := shortened(text)) / len(text))
        return short

    monkeypatch.setattr(prelude, "shortened", measured)
    assert (signature_compiles(tree, source), max(shares) < 0.7) == (1, True)
    from_fewer = tree.snapshot()
    monkeypatch.setattr(prelude, "shortened", lambda text: None)
    signature_compiles(tree, source)
    assert tree.snapshot() == from_fewer


def test_a_wrong_guess_is_compiled_again_with_every_header(tree):
    source = "__global__ void k(libraryPropertyType kind) {}"
    assert signature_compiles(tree, source) == 2
    assert "kind: libraryPropertyType" in (tree.output / "a.py").read_text()


@pytest.mark.parametrize(
    "line", ["std::size_t n;", "void f() { cudaFree(0); k<<<1, 1>>>(0); }"]
)
def test_host_code_and_the_standard_library_are_compiled_once(tree, line):
    assert signature_compiles(tree, kernel("k") + line) == 1
