import math
import struct
from dataclasses import replace

import pytest
from support.checks import assert_formatted
from support.fake_arrays import Interface
from support.trees import IS_WINDOWS, compilers, kernel

from cudagen.generator.cuda import types
from cudagen.generator.cuda.syntax import comment_above, kernel_name, type_name

SPELLINGS = [
    "const float*",
    "float* const*",
    "volatile int*",
    "float (*)[4]",
    "void (*)(int)",
    "float&",
    "real",
    "const Opaque*",
    "ns::Kind",
    "unsigned long long",
]
EXOTIC = """
typedef double real;
struct Opaque;
namespace ns { enum Kind : long long { Low = -5, High = 1ll << 40 }; }
__global__ void spelled(const float* __restrict__ a, float* const* b, volatile int* c,
    float (*d)[4], void (*e)(int), float& f, const real g, const Opaque* h, ns::Kind i,
    unsigned long long j) {}

struct Empty {};
struct Base { short b; };
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ < 13  // It has no anonymous structs.
struct Derived : Empty, Base { int inner; Empty e; float m[2][3]; };
#else
struct Derived : Empty, Base { struct { int inner; }; Empty e; float m[2][3]; };
#endif
#pragma pack(push, 1)
struct Packed { char c; int i; };
#pragma pack(pop)
struct Mixed { int tag; union { int i; float f; }; };
/// Only pointed to.
struct Node { Node* next; float weight; };
__global__ void records(Derived d, Packed p, Mixed m, Node* n, Packed* q) {}

#ifdef __CUDACC_DEBUG__
__global__ void branch(float x) {}
#else
__global__ void branch(int x) {}
#endif
struct Big { int values[8]; };
__global__ void unused(const __grid_constant__ Big big, int after) {}
"""


@compilers
def test_exotic_signatures(build, compiler):
    built = build({"a.cu": EXOTIC}, "--compiler", compiler)
    assert "warning" not in built.log.text
    module = built.load().a
    assert [param.ctype for param in module.spelled.params] == SPELLINGS
    assert {item.name: item.value for item in module.Kind} == {"Low": -5, "High": 2**40}
    derived = module.Derived(b=1, inner=2, e=module.Empty(), m=[[3, 4, 5], [6, 7, 8]])
    assert bytes(derived) == struct.pack("<h2xi4x6f", *range(1, 9))
    packed = module.records.pack(derived, module.Packed(c=1, i=2), bytes(8), None, None)
    assert packed[36:41] == struct.pack("<bi", 1, 2)
    assert bytes(module.Node(next=None, weight=1)) == struct.pack("<Qf4x", 0, 1)
    assert module.Node.__doc__ == "Only pointed to."
    assert module.branch.params[0].ctype == "int"
    assert [param.name for param in module.unused.params] == ["big", "after"]
    assert_formatted(built)


@compilers
def test_what_is_declared_in_a_header_outside_the_source(tree, compiler):
    header = "/// Doc.\n__global__ void k() { int unused; }\n__device__ int v;"
    tree.write({"a.cu": "#include <k.h>", "../include/k.h": header})
    text = tree.generate("-I", "include", "--debug", "--compiler", compiler).text
    assert "kernels/../include/k.h(2): warning" in text
    module = tree.load().a
    assert (module.k.__doc__, module.v.name) == ("k()\n\nDoc.", "v")
    assert '"../include/k.h"' in module.PTX


def test_a_failed_signature_compile_falls_back_to_sizes(tree, tmp_path):
    launcher = tmp_path / "launcher"
    launcher.write_text(
        '#!/bin/sh\ncase "$*" in *device-debug*) echo oops; exit 1;; esac\nexec "$@"\n'
    )
    launcher.chmod(0o755)
    text = tree.copy_case("signatures").generate("--launcher", launcher).text
    assert "are checked by size alone, as the signature compile failed:\noops" in text
    saxpy = tree.load().typed.saxpy
    assert [param.ctype for param in saxpy.params] == [".u32", ".f32", ".u64", ".u64"]
    assert saxpy.pack(3, 2.0, None, 8) == struct.pack("<ifQQ", 3, 2, 0, 8)


def test_a_signature_that_disagrees_with_the_ptx_is_not_used(tree, monkeypatch):
    read = types.TypeReader.read

    def misread(self, node):
        found = read(self, node)
        return replace(found, size=4) if found.spelled == "short" else found

    monkeypatch.setattr(types.TypeReader, "read", misread)
    tree.write(
        {"a.cu": "__global__ void odd(short s) {}\n__global__ void fine(int i) {}"}
    )
    assert (
        "`short s` is 4 bytes aligned to 2, but the PTX takes 2" in tree.generate().text
    )
    module = tree.load().a
    assert (module.odd.params[0].ctype, module.fine.params[0].ctype) == (".u16", "int")


@compilers
def test_constants_are_as_the_compiler_evaluates_them(tree, compiler):
    source = """
    #define TILE (FROM_FLAG * 2)
    #define NAME "a\\"b"
    #define HUGE_ONE (1.f / 0)
    namespace cfg {
    constexpr long long LOW = -256;
    constexpr unsigned long long ALL = ~0ull;
    constexpr float THIRD = 1.f / 3;
    constexpr double ZERO = 0;
    constexpr bool ON = true;
    enum class Mode { Three = 3 };
    }
    """
    names = "TILE NAME HUGE_ONE cfg::LOW cfg::ALL cfg::THIRD cfg::ZERO cfg::ON cfg::Mode::Three"
    settings = f'[tool.cudagen.files."a.cu"]\nconstants = {names.split()}'
    tree.write({"a.cu": source + kernel("k"), "pyproject.toml": settings})
    tree.generate("-DFROM_FLAG=16", "--compiler", compiler)
    a = tree.load().a
    third = struct.unpack("f", struct.pack("f", 1 / 3))[0]
    values = (
        a.TILE,
        a.NAME,
        a.HUGE_ONE,
        a.cfg_LOW,
        a.ALL,
        a.THIRD,
        a.ZERO,
        a.ON,
        a.Three,
    )
    assert repr(values) == repr(
        (32, 'a"b', math.inf, -256, 2**64 - 1, third, 0.0, True, 3)
    )
    assert "cudagen_constant" not in a.PTX


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('constants = ["MISSING"]', 'identifier "MISSING" is undefined'),
        ('constants = ["PAIR"]', "`constants` lists PAIR, but it is not a number"),
        ('instantiate = ["fil<int>"]', '<instantiate>(1): error: identifier "fil"'),
    ],
)
def test_wrong_per_file_settings_fail_the_file(tree, setting, message):
    source = "constexpr int2 PAIR{1, 2};\n" + kernel("k")
    tree.write(
        {"a.cu": source, "pyproject.toml": f'[tool.cudagen.files."a.cu"]\n{setting}'}
    )
    result = tree.run()
    assert (result.status, message in result.text) == (1, True), result.text


def test_templates_that_nothing_instantiates_warn(tree):
    tree.copy_case("templates")
    (tree.kernels / "pyproject.toml").unlink()
    text = tree.generate().text
    assert 'template fill. List instances under [tool.cudagen.files."fill.cu"]' in text
    assert "instantiate = " in text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("/// One.\n///   Two.\n@", "One.\n  Two."),
        ("// Plain.\n@", "Plain."),
        ("/**\n * One,\n * two.\n */\n@", "One,\ntwo."),
        ("/* Short. */\n@", "Short."),
        (
            "/// Doc.\ntemplate <class T,\n  int N>\n__global__ void\n__launch_bounds__(8)\n@",
            "Doc.",
        ),
        ('/// Doc.\nextern "C"\n@', "Doc."),
        ("// ------\n// Title\n// ------\n@", "Title"),
        ("/// Licence.\n\n@", ""),
        ("/// Of another.\nCOPY(a)\n@", ""),
        ("/// Of another.\n__global__ void k() {}\n@", ""),
        ("int x; /* Trailing. */\n@", ""),
        ("/// Of an include.\n#include <a>\n@", ""),
    ],
)
def test_doc_comments(source, expected):
    lines = source.split("\n")
    assert comment_above(lines, len(lines)) == expected


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("saxpy", "saxpy"),
        ("_ZN3geo4fillIfLi4EEEvPT_S1_", "geo::fill<float, 4>"),
        ("_ZN43_GLOBAL__N__8679a123_10_linkage_cu_7a5a3e589anonymousEPf", "anonymous"),
        ("__nv_static_26__39491f42_5_z_cup_1efa1a85__Z6hiddenPf", "hidden"),
        ("_Z1kPFviE", "k"),
        ("_Z1kIiENSt9enable_ifILb1EvE4typeET_", "k<int>"),
        ("_Z9short", "_Z9short"),
    ],
)
def test_kernel_names(symbol, name):
    assert kernel_name(symbol) == name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_Z3VecIfLi3EE", "Vec<float,3>"),
        ("_ZN4cuda3std3__47complexIfEE", "complex<float>"),
        ("_Z3VecIS_IiLi2EELi3EE", "Vec<Vec<int, 2>,3>"),
        ("_ZN1z2InE", "z::In"),
        ("Vec<float,3>", "Vec<float,3>"),
    ],
)
def test_a_type_has_one_name_under_every_toolkit(name, expected):
    assert type_name(name) == expected


def test_enums_and_complex_numbers(tree):
    source = """
    #include <cuda/std/complex>
    #include <thrust/complex.h>
    enum class Flags : unsigned { A = 1 };
    enum class Small : signed char { X };
    enum Op { ADD, MUL };
    __global__ void enums(Flags flags, Small small) {}
    __global__ void by_int(int op, int* y) { Op chosen = Op(op); *y = chosen == MUL; }
    __global__ void local(int* y) { enum Own { P, Q }; Own own = Own(*y); *y = own == Q; }
    __global__ void pointers(cuda::std::complex<float>* a, thrust::complex<double>* b) {}
    __global__ void values(cuda::std::complex<float> a, thrust::complex<float> b) {}
    """
    tree.write({"a.cu": source}).generate()
    module = tree.load().a
    assert module.enums.pack(1 << 31, -1) == struct.pack("<Ib", 1 << 31, -1)
    with pytest.raises(OverflowError, match="holds -128 to 255"):
        module.enums.pack(0, 256)
    assert (module.Op.MUL, hasattr(module, "Own")) == (1, False)
    assert module.values.pack(1 + 2j, (3, 4)) == struct.pack("4f", 1, 2, 3, 4)
    with pytest.raises(ValueError, match="multiple of 8"):
        module.pointers.pack(Interface("complex64", offset=4), None)
    with pytest.raises(TypeError, match="convert it to complex128"):
        module.pointers.pack(None, Interface("complex64"))


@pytest.mark.skipif(IS_WINDOWS, reason="it is glibc's FILE that does")
def test_a_struct_of_the_system_that_points_to_itself(tree):
    source = "#include <stdio.h>\n__global__ void k(FILE* log, float* y) {}"
    assert "warning" not in tree.write({"a.cu": source}).generate().text
    assert len(tree.load().a.FUNCTIONS) == 1
