import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudagen.runtime.schema.description import Needs
from cudagen.runtime.schema.ptx import Functions, read_entries, read_variables

RECORDED = """
.version 9.0
.target sm_90
	// .globl	helper
.extern .shared .align 16 .b8 pool[];
.global .align 4 .b8 table[8] = {1, 2};
.visible .const .align 4 .f32 gain = 0f40000000;
.weak .entry later(.param .u32 later_param_0);
.visible .func  (.param .b32 func_retval0) helper(.param .b32 p)
{
	{ mov.u32 %r1, pool; }
}
.func outer() { call.uni helper, (); }
.entry hidden(
	.param .u8 a, .param .u64 .ptr .global .align 1 b,
	.param .align 16 .b8 c[48], .param .f32 d
)
.maxntid 32, 4, 1
.pragma "nounroll";
{
	call.uni outer, ();
}
.extern .shared .align 4 .b8 other[];
.weak .entry later(.param .u32 later_param_0)
.explicitcluster
.reqnctapercluster 2
{
	mov.u32 %r2, %envreg2;
}
.visible .entry parent { mov.u64 %rd1, hidden; mov.u32 %r1, %envreg20; }
"""


def test_entries_and_what_they_need():
    assert {entry.symbol: entry.needs for entry in read_entries(RECORDED)} == {
        "hidden": Needs(max_threads=128, dynamic_shared=True),
        "later": Needs(cluster=(2, 1, 1), grid_sync=True),
        "parent": Needs(),
    }


@pytest.mark.parametrize("name", ["shared", "ld", "cta", "f32"])
def test_a_word_of_an_instruction_is_not_a_use_of_shared_memory(name):
    ptx = f"""
    .extern .shared .b8 {name}[];
    .entry fixed() {{ ld.shared::cta.f32 %f1, [%r1]; }}
    .entry sized() {{ ld.shared.f32 %f1, [{name}+4]; }}
    """
    assert [each.needs.dynamic_shared for each in read_entries(ptx)] == [False, True]


def test_parameters_are_laid_out_by_their_own_alignment():
    params = read_entries(RECORDED)[0].params
    assert [(p.spelling, p.offset) for p in params] == [
        (".u8", 0),
        (".u64", 8),
        (".b8[48]", 16),
        (".f32", 64),
    ]


@pytest.mark.parametrize("comment", ["// {}", '.file 1 "{}"', "/*\n{}\n*/"])
def test_functions_are_found_past_comments_and_strings(comment):
    fake, brace = (comment.format(text) for text in (".entry fake() { ret; }", "};{"))
    functions = Functions(f"""{fake}
.func declared(.param .b32 p);
.pragma "a"; .entry k(.param .u64 y {brace}
) .pragma "b"; {{ {brace}
  {{ first; }} last; }}
.func after() {{ other; }}""")
    assert (list(functions.headers), functions.kernels) == (["k", "after"], {"k"})
    assert functions.body("k").split()[-5:] == ["{", "first;", "}", "last;", "}"]


def test_variables():
    assert read_variables(RECORDED) == {"table": "{1, 2}", "gain": "0f40000000"}


@pytest.mark.parametrize("hiding", ["// {}\n", "/* {}\n*/", '.file 1 "{}"\n'])
@given(
    st.lists(
        st.sampled_from([".entry fake() {", "}", "{", " ", "//", "/* ", ";", "\\\\"])
    )
)
def test_text_in_a_comment_or_string_is_never_an_entry(hiding, pieces):
    noise = hiding.format("".join(pieces))
    ptx = f"{noise}.entry one() {{ {noise} }} {noise} .entry two() {{}}"
    assert [entry.symbol for entry in read_entries(ptx)] == ["one", "two"]
