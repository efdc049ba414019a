"""Tables of instances, one that fails, and many that are compiled in parts."""

import re

import pytest
from support.trees import compilers

from cudagen.generator.cuda import parts
from cudagen.generator.project.settings import expand_instances


def listing(items):
    return f'[tool.cudagen.files."a.cu"]\ninstantiate = [\n{items}\n]\n'


def test_a_table_is_every_combination_in_order():
    table = {"name": "T<T, n::N, N, B>", "T": ["N", "int"], "N": [1, -2], "B": True}
    assert expand_instances(table) == [
        "T<N, n::N, 1, true>",
        "T<N, n::N, -2, true>",
        "T<int, n::N, 1, true>",
        "T<int, n::N, -2, true>",
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('{ T = ["int"] }', "a table needs a name"),
        (
            '{ name = "k<T>", U = ["int"] }',
            "U is not among the template arguments of k<T>",
        ),
        ('{ name = "k<T>", T = [] }', "T takes a list"),
        ('{ name = "k<T>", T = [1.5] }', "but got [1.5]"),
        ('{ name = "k<T>", T = ["a\\nb"] }', "must be on one line"),
        (f'{{ name = "k<A, B>", A = {[*range(200)]}, B = {[*range(200)]} }}', "40,000"),
    ],
    ids=range(6),
)
def test_a_wrong_table_is_named(tree, table, message):
    result = tree.write({"a.cu": "", "pyproject.toml": listing(table)}).run()
    assert result.status == 2
    assert "instantiate: " in result.text and message in result.text


PICKY = """\
namespace geo {
template <class T, int N>
__global__ void k(T* y) {
  static_assert(N % 2 == 0, "N must be even");
  __shared__ T kept[N];
  kept[threadIdx.x] = y[0];
  __syncthreads();
  y[1] = kept[1];
  if (N == 6) asm volatile("no.such.instruction;");
}
}
"""


@compilers
@pytest.mark.parametrize(
    ("item", "place", "name"),
    [
        ('{ name = "geo::k<int, N>", N = [2, 3] }', "a.cu:4", "geo::k<int, 3>"),
        ('"geo::k<flot, 2>"', "pyproject.toml:4", "geo::k<flot, 2>"),
        ('{ name = "geo::k<T, 2>", T = ["flot"] }', "toml:4", "geo::k<flot, 2>"),
        ('"geo::k<float, 100000>"', "kernels/a.cu:3", "geo::k<float, 100000>"),
        ('"geo::k<float, 6>"', "kernels/a.cu:3", "geo::k<float, 6>"),
    ],
    ids=["assertion", "name", "name in a table", "shared memory", "instruction"],
)
def test_one_bad_instance_is_named_with_its_line(
    tree, toolkit, compiler, item, place, name
):
    if "flot" in name and toolkit.version == (12, 0):
        pytest.skip("this toolkit does not quote the item")
    settings = listing(f'"geo::k<float, 4>",\n{item}')
    tree.write({"a.cu": PICKY, "pyproject.toml": settings})
    result = tree.run("--compiler", compiler)
    assert result.status == 1
    assert f"{place}: note: the instance {name} does not build" in result.text
    assert result.text.count("the instance") == 1


# All that the parts of a module may have in common, or call by the same name.
MANY = """\
#include <assert.h>
#include <stdio.h>
__device__ int total;
__constant__ int step;
extern __shared__ int dynamic[];
struct Base { virtual __device__ int one() { return 1; } };
static __device__ __noinline__ int times(int a, int b) { return a * b; }
extern "C" __global__ void reset() { total = 0; }

/// @call y[n] -> z[n]
/// @threads N
template <int N> __global__ void k(int n, const int* y, int* z) {
  int unused;
  const int table[] = {N, 2 * N, 3 * N};
  assert(N > 0 && y);
  if (n < 0) printf(N % 2 ? "odd" : "even");
  asm volatile("{\\n.reg .b32 t;\\n}\\n");
  Base base, *volatile pointer = &base;
  if (blockIdx.x + threadIdx.x) return;
  z[0] = times(table[y[0]], N / 9) + pointer->one();
  atomicAdd(&total, step);
}
"""
FORTY = listing(f'{{ name = "k<N>", N = {[*range(1, 41)]} }}')


@compilers
def test_many_instances_are_one_module_from_several_compiles(build, compiler):
    sources = {"a.cu": MANY, "pyproject.toml": FORTY}
    tree = build(sources, "-v", "--compiler", compiler)
    assert len(set(re.findall(r"/whole/0/(\d+)/", tree.log.text))) == 5
    assert tree.log.text.count('"unused" was declared') == 1
    module = tree.load().a
    assert {each.name for each in module.k.members} == {f"k<{n}>" for n in range(1, 41)}
    assert module.PTX.count(".entry reset(") == module.PTX.count(".u32 total;") == 1
    for member in module.k.members:  # Each has the text of its own assertion.
        body = module.PTX.partition(f".entry {member.symbol}(")[2]
        constant = re.escape(re.search(r"__unnamed_[\w$]+", body)[0])
        numbers = re.search(rf" {constant}\[\d+\] = {{(.*)}}", module.PTX)[1]
        assert f"N = {member.name[2:-1]}]".encode() in bytes(eval(numbers))


def test_the_output_does_not_depend_on_the_number_of_processes(build):
    sources = {"a.cu": MANY, "pyproject.toml": FORTY}
    usual = build(sources, "-v", "--compiler", "nvrtc")
    assert build(sources, "-j1", "--compiler", "nvrtc").snapshot() == usual.snapshot()


def test_line_numbers_take_one_compile(tree):
    tree.write({"a.cu": MANY, "pyproject.toml": FORTY})
    tree.generate("--compiler", "nvrtc", "--flag=-lineinfo")
    module = tree.load().a
    assert len(module.k.members) == 40 and "$part" not in module.PTX


def test_an_error_among_many_is_told_once(tree):
    source = MANY.replace("int unused;", "static_assert(N != 7 && N != 33);")
    result = tree.write({"a.cu": source, "pyproject.toml": FORTY}).run(
        "--compiler", "nvrtc"
    )
    assert result.text.count("does not build for target") == 1
    assert sorted(re.findall("instance (.*) does", result.text)) == ["k<33>", "k<7>"]


@pytest.mark.parametrize("count", [33, 106, 2000])
def test_the_parts_hold_every_instance_once(count):
    items = list(range(count))
    assert [i for part in parts.split(count, b"") for i in items[part]] == items
    assert parts.split(count, b"__global__" * count) == parts.split(32, b"") == []


def test_joining_renames_a_variable_and_no_instruction():
    part = """.address_size 64
    .shared .f32 {0};
    .entry k{1}() {{ ld.shared.f32 %f1, [{0}]; }}"""
    joined = parts.join([part.format("shared", n).encode() for n in range(2)])
    assert part.format("shared$part1", 1).partition("\n")[2].encode() in joined


@pytest.mark.gpu
@compilers
def test_the_parts_share_their_variables(build_here, torch, compiler):
    sources = {"a.cu": MANY, "pyproject.toml": FORTY}
    module = build_here(sources, "--compiler", compiler).load().a
    module.step.set(3)
    y = torch.tensor([2], dtype=torch.int32, device="cuda")
    results = [module.k.of(n)(y).item() for n in range(1, 41)]
    assert results == [3 * n * (n // 9) + 1 for n in range(1, 41)]
    assert module.total.get() == 120
