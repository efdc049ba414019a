"""`family.of(...)` on a compiled module."""

import pickle

import pytest

import cudagen

FILL = """\
struct Pair { int a, b; };
namespace geo {
/// @call value -> y[N]
/// @threads N
template <class T, int N, bool ODD = false> __global__ void fill(T value, T* y) {
  static_assert(N > 0, "too few");
}
}
__global__ void plain(Pair pair) {}
"""


def test_an_instance_is_built_once_and_apart(compiles, cuda, tensor):
    ops = cudagen.compile(FILL, instantiate="geo::fill<int, 2>")
    before = len(compiles)
    assert ops.fill.of("int", 2) is ops.fill.members[0] and len(compiles) == before
    wide = ops.fill.of("unsigned", 300, True)
    wide(7, y=tensor(300, dtype="uint32"))
    assert cuda.launches.pop().symbol == wide.symbol
    before = len(compiles)
    assert ops.fill.of("unsigned", 300, True) is wide and len(compiles) == before
    assert pickle.loads(pickle.dumps(wide)) is wide
    assert len(ops.fill.members) == 1
    pair = ops.fill.of("Pair", 1).pack(ops.Pair(a=1, b=2), None)
    assert pair == bytes([1, 0, 0, 0, 2]).ljust(16, b"\0")


@pytest.mark.filterwarnings("error")
def test_a_template_needs_no_instance_to_start_with():
    ops = cudagen.compile(FILL)
    assert ops.fill is ops.geo_fill and ops.fill.members == ()
    assert ops.fill.of("float", 4).name == "geo::fill<float, 4, false>"
    with pytest.raises(TypeError, match=r"template with no instance.*\.of\("):
        ops.fill[1, 1]
    with pytest.raises(cudagen.CompileError, match=r"<string>:6: .*geo::fill<int, 0,"):
        ops.fill.of("int", 0)


def test_an_instance_shares_the_variables(cuda):
    source = """
__device__ int count;
template <int N> __global__ void add() { count += N; }
"""
    ops = cudagen.compile(source, instantiate="add<1>")
    first = ops.add.of(1)
    ops.count.set(5)
    (address,) = cuda.memory
    cuda.memory[address] = bytes([6, 0, 0, 0])  # as a kernel would
    for each in ops.add.of(2), first:
        each[1, 1]()
    assert cuda.launches[0].image is cuda.launches[1].image is cuda.loads[1][1]
    assert ops.count.get() == 6
    assert pickle.loads(pickle.dumps(ops.add.of(2))) is ops.add.of(2)


TICKETS = """
__device__ int ticket() { static int next; return atomicAdd(&next, 1); }
__device__ int prime(int i) { static const int all[] = {2, 3, 5, 7, 11}; return all[i]; }
template <int N> __global__ void shared(int* y) { y[N] = ticket(); }
template <int N> __global__ void own(int* y) { static int runs; y[N] = ++runs; }
template <int N> __global__ void reads(int* y) { y[N] = prime(*y); }
"""


@pytest.mark.parametrize("listed", [[], ["shared<1>", "own<1>", "reads<1>"]])
def test_an_instance_that_would_split_a_static_is_refused(listed):
    ops = cudagen.compile(TICKETS, instantiate=listed)
    assert ops.shared.of(1).name == "shared<1>"
    with pytest.raises(cudagen.CompileError, match=r"shared<2> .*next.*`instantiate`"):
        ops.shared.of(2)
    for family in ops.own, ops.reads:
        assert [family.of(n).name[-3:] for n in (1, 2, 3)] == ["<1>", "<2>", "<3>"]


@pytest.mark.parametrize(
    ("body", "lost"),
    [
        ("stored = y + N;", "stored"),
        ("static int runs; *y = ++runs;", "runs"),
        ("stored[N] = *y;", None),
    ],
)
def test_an_instance_that_would_lose_a_value_is_refused(cuda, body, lost):
    source = f"""
__device__ int* stored;
template <int N> __global__ void k(int* y) {{ {body} }}
"""
    ops = cudagen.compile(source, instantiate="k<1>")
    ops.k.of(2)[1, 1](None)  # Until this launch, there is nothing to lose.
    if lost:
        with pytest.raises(cudagen.CompileError, match=f"k<3> .*{lost}.* be lost"):
            ops.k.of(3)
    else:
        assert ops.k.of(3).name == "k<3>"


def test_an_instance_brings_its_backward():
    source = """
/// @call x[n] -> y[n]
/// @threads n
/// @backward back
template <class T> __global__ void forth(int n, const T* x, T* y) {}
/// @call dy[n] -> dx[n]
/// @threads n
template <class T> __global__ void back(int n, const T* dy, T* dx) {}
"""
    for listed in [], ["forth<float>", "back<float>"]:
        double = cudagen.compile(source, instantiate=listed).forth.of("double")
        module_of_instance, _, _ = double.__reduce__()[1]
        members = module_of_instance.back.members
        assert "back<double>" in [each.name for each in members]


def test_an_instance_brings_the_steps_and_twins_of_its_module():
    kernel = """
/// @call x[n] -> y[n]
/// @threads n
/// {}
template <class T> __global__ void {}(int n, const T* x, T* y) {{}}
"""
    source = kernel.format("@deterministic twin", "other") + "".join(
        kernel.format("", name) for name in ("step", "twin")
    )
    source += "\n/// @function whole\n/// @call x[n] -> y[n]\n/// @run y = step(x)\n"
    listed = [f"{name}<float>" for name in ("other", "step", "twin")]
    ops = cudagen.compile(source, instantiate=listed)
    assert ops.other.of("double").name == "other<double>"


def test_an_instance_is_never_of_another_source(here):
    path = here / "fill.cu"
    path.write_text(FILL)
    ops = cudagen.compile(path)
    path.write_text(FILL.replace("int a, b", "double a"))
    with pytest.raises(cudagen.CompileError, match="has changed since"):
        ops.fill.of("int", 1)


def test_a_misspelt_argument_is_told_once():
    module = cudagen.compile("template <class T> __global__ void f(T* y) {}")
    with pytest.raises(cudagen.CompileError) as caught:
        module.f.of("flaot")
    assert str(caught.value).splitlines()[1:3] == [
        '<instantiate>: error: identifier "flaot" is undefined',
        "<string>: note: the instance f<flaot> does not build",
    ]


def test_two_spellings_give_one_instance():
    k = cudagen.compile("template <class T> __global__ void k(T* y) {}").k
    assert k.of("unsigned") is k.of("unsigned int") is k.of("uint32_t")


def test_a_struct_that_only_a_new_instance_takes_gets_a_class():
    ops = cudagen.compile(
        "struct Pair { short a, b; }; template <int N> __global__ void k(Pair p) {}"
    )
    assert ops.k.of(1).pack(ops.Pair(a=1, b=2)) == bytes([1, 0, 2, 0])
    first = ops.Pair
    assert ops.k.of(2).pack(first(a=3, b=4)) == bytes([3, 0, 4, 0])
    assert ops.Pair is first


def test_a_member_of_an_enum_is_an_argument():
    ops = cudagen.compile(
        """namespace geo {
        enum class Mode { Add, Mul = -3 };
        template <Mode M> __global__ void k(Mode m) {}
        }""",
        instantiate="geo::k<geo::Mode::Add>",
    )
    add, mul = map(ops.k.of, ops.Mode)
    assert add is ops.k.members[0]
    assert mul.symbol == ops.k.of("geo::Mode::Mul").symbol != add.symbol


@pytest.mark.parametrize("argument", [int, None, ["float"]])
def test_an_argument_that_cpp_cannot_spell(argument):
    with pytest.raises(TypeError, match=r"types as C\+\+ spells them"):
        cudagen.compile(FILL).fill.of(argument, 4)
