"""A tag may be wrapped with no indent. After clang-format it is the same, or refused."""

import shutil
import subprocess
import sysconfig

import pytest
from support.trees import REPOSITORY

from cudagen.generator.contracts.mistakes import Mistakes
from cudagen.generator.contracts.parser import read
from cudagen.generator.cuda.comments import Texts
from cudagen.generator.cuda.sources import Source
from cudagen.generator.report import BuildError

KERNEL = "__global__ void k(int n, float* x) {}\n"


def contracts(text):
    """Return each contract's lines, and the code below it, with no white space."""
    mistakes, found = Mistakes(), []
    for comment in Texts([Source("a.cu", text)], {}).comments:
        draft = comment.call and read(comment.lines, mistakes)
        below = comment.below.partition("(")[0]
        found.append(draft and ["".join(each.split()) for each in (draft.text, below)])
    mistakes.raise_any()
    return found


def commented(text):
    return "".join(f"/// {line}\n" for line in text.split("\n")) + KERNEL


@pytest.mark.parametrize(
    "text",
    [
        "@call x[n] -> y[n]\n= 0",
        "@call x[n]\n-> y[n]",
        "@call\nx[n,\n4], y\n-> z[n]:\nfloat16",
        "@call x[n],\nconst\ny[n]",
        "@call x\n@require n > 0\nand n % 4 == 0",
        "@call x\n@require n\n>\n0 or\nn\nin (1,\n2)",
        "@call x\n@grid n / 4\n* 2\n@block 1\nif n\nelse 2",
        "@call x\n@let a = n\n// 2",
        "@call x\n@let a = n\n  + 1\n+ 2",
        "@call x\n@tune A in (1, 2),\nB in (3, 4)",
        "@call x\n@inplace x -> y,\nz -> y",
    ],
)
def test_an_unindented_line_continues_a_tag(text):
    [(lines, _)] = contracts(commented(text))
    assert lines == "".join(text.split())


@pytest.mark.parametrize(
    "prose",
    [
        "Each thread takes one element.",
        "n must be even",
        "if n is 0, nothing runs",
        "(see above)",
        "if n > 4, nothing runs",
        "And so on, for n > 4.",
        "**Note** that it is slow",
        "=== Details ===",
        "See the @require line and the @shared size above.",
        "-----------",
        "\n- first\n- second",
        "The @block size is free, and `@require n` is quoted.",
        "/// @require n > 0",
        "@note - one\n- two",
    ],
)
def test_prose_below_a_tag_stays_prose(prose):
    plain = "@call x[n]\n@threads n\n@block 32"
    assert contracts(commented(f"{plain}\n{prose}")) == contracts(commented(plain))


@pytest.mark.parametrize(
    "text",
    [
        "@call x[n] -> y[n]\n= 0 Each is summed.",
        "@call x[n],\ny[n] Both are read.",
        "@call x\n@require n > 0\nand n % 4 == 0 Loads are wide.",
        "@call x\n@require n > 0\nand n % 4 = 0",
        "@call x\n@require n > 0\n&& n < 9",
        *(
            f"@call x\n@shared n\n{rest}"
            for rest in ("^ 2", "**2 slow", "\u2212 1", "\u200b+ 1", "if n > 4 els 4")
        ),
        *(
            f"@call x\n@require n\n{rest}"
            for rest in (
                "& 2",
                "| n > 8",
                "AND n % 4 == 0",
                "and(n % 4 === 0)",
                "=== 0",
            )
        ),
        "@call x\n@block 1\nif n\nelse 2 Prose.",
        "@call x\n@tune A in (1, 2),\nB in (3, 4) Prose.",
    ],
)
def test_a_continuation_that_does_not_parse_is_refused(text):
    with pytest.raises(BuildError, match="put an empty comment line"):
        contracts(commented(text))


def test_an_incomplete_tag_is_quoted_with_all_that_may_belong_to_it():
    with pytest.raises(BuildError, match=r"cannot read `y\[n\] Prose\.`"):
        contracts(commented("@call x[n] ->\ny[n] Prose."))


@pytest.mark.parametrize(
    "tag",
    [
        "@require n > 0",
        "@require n >\n0",
        "@block 32",
        "@inplace x -> y",
        "@require n % 4 == 0 Then more prose.",
        "@shared n Then more.",
    ],
)
def test_a_tag_that_was_joined_to_prose_is_refused(tag):
    with pytest.raises(BuildError, match="only at the start of a line"):
        contracts(commented(f"@call x[n]\n@threads n\n\nSome prose. {tag}"))


@pytest.mark.parametrize(
    "comment",
    [
        "/*\n  @call x[n,\n  *rows]\n  @threads n\n*/",
        "/** @call x[n,\n * *rows]\n * @threads n\n */",
    ],
)
def test_the_star_of_a_wrapped_size_is_no_comment_mark(comment):
    [(lines, _)] = contracts(f"{comment}\n{KERNEL}")
    assert lines == "@callx[n,*rows]@threadsn"


@pytest.mark.parametrize("rest", ["\n+ n\n// 2", "\n// 2", "\n  // 2\n// 3"])
def test_a_wrapped_division_is_no_comment_mark(rest):
    text = f"@call x[n]\n@grid n{rest}\n@block 1"
    [(lines, _)] = contracts(f"/*\n{text}\n*/\n{KERNEL}")
    assert lines == "".join(text.split())


def test_a_block_comment_may_enclose_line_comments():
    [(lines, _)] = contracts(f"/*\n// @call x[n]\n// @threads n\n// + 1\n*/\n{KERNEL}")
    assert lines == "@callx[n]@threadsn+1"


def test_prose_may_follow_a_bare_call():
    [(lines, _)] = contracts(commented("@call\nResets the counter.\n@threads 1"))
    assert lines == "@call@threads1"


@pytest.mark.parametrize("tag", ["@ require", "\u200b@require", "@re\u200bquire"])
def test_a_tag_with_a_stray_space_is_refused(tag):
    with pytest.raises(BuildError, match="did you mean @require"):
        contracts(commented(f"@call x[n]\n@threads n\n{tag} n > 0"))


def test_a_remark_on_the_size_of_shared_memory_is_refused():
    with pytest.raises(BuildError, match="`//` does not start a comment"):
        contracts(commented("@call x[n]\n@shared n * 4 // sizeof(float)"))


@pytest.mark.parametrize("tag", ["@requir n > 0", "@ require n > 0", "@require n = 0"])
def test_a_faulty_tag_above_an_empty_line_is_refused(tree, tag):
    source = f"/// {tag}\n\n" + commented("@call x[n]\n@threads n")
    assert "a.cu:1: error: " in tree.write({"a.cu": source}).run().text


def test_a_table_may_wrap_its_tags(tree):
    table = '[tool.cudagen.files."a.cu".contracts]\nk = """\n{}"""'
    text = "@call n\n-> x[n]\n= 0\n@grid n\n* 2\n@block 1\nProse."
    tree.write({"a.cu": KERNEL, "pyproject.toml": table.format(text)}).generate()
    assert '"n * 2"' in (tree.output / "a.py").read_text()
    text = text.replace("= 0", "= 0 It is summed.")
    result = tree.write({"pyproject.toml": table.format(text)}).run()
    assert "pyproject.toml:5: error: this starts like the rest of" in result.text


WITH_PROSE = """\
Sums the rows of an array, and scales each of them by its own weight.
@call x[batch, *rows, 2 * cols], const w[cols] = None, -> y[cols]: float32 = 0, z[] = 1
Prose that follows a tag directly, and that is long enough to be wrapped.
@require cols % 4 == 0 and batch not in (3, 5) or w is not None
and aligned(x, 16)
@let half = cols // 2 if cols > 1 else 1 - -2
More prose.
@tune A in (1, 2), B in (3, 4)
@grid batch * 2, cdiv(cols, 4) + 1, 3""".splitlines()
STYLES = {
    "slashes.cu": "".join(f"/// {line}\n" for line in WITH_PROSE),
    "plain.cu": "".join(f"// {line}\n" for line in WITH_PROSE),
    "stars.cu": "/**\n" + "".join(f" * {line}\n" for line in WITH_PROSE) + " */\n",
    "bare.cu": "/*\n" + "".join(f"  {line}\n" for line in WITH_PROSE) + "*/\n",
}


@pytest.mark.parametrize("limit", [*range(20, 100, 8), 79, 80])
def test_after_clang_format_a_source_means_the_same_or_is_refused(tmp_path, limit):
    own = (
        path
        for folder in ("kernels", "examples")
        for path in (REPOSITORY / folder).rglob("*.cu*")
        if path.suffix in (".cu", ".cuh") and "@call" in path.read_text()
    )
    texts = {f"{index}.cu": path.read_text() for index, path in enumerate(own)}
    assert len(texts) > 10
    texts |= {name: comment + KERNEL for name, comment in STYLES.items()}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    tool = shutil.which("clang-format", path=sysconfig.get_path("scripts"))
    style = f"--style={{BasedOnStyle: LLVM, ColumnLimit: {limit}}}"
    subprocess.run(
        [tool or "clang-format", "-i", style, *texts], cwd=tmp_path, check=True
    )
    refused = set()
    for name, text in texts.items():
        before = contracts(text)
        try:
            assert contracts((tmp_path / name).read_text()) == before, name
        except BuildError:
            refused.add(name)
    # The library and the examples have no prose directly below a tag.
    assert refused <= STYLES.keys()
