"""A flag stays text on its way through nvcc's shell, or is refused."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from support.trees import IS_WINDOWS, compilers, kernel, script

from cudagen.generator.cuda.flags import Flags
from cudagen.generator.report import UsageError

nvcc = pytest.mark.skipif(IS_WINDOWS, reason="needs nvcc with a real host compiler")

SPELLS = "#define SPELL(...) #__VA_ARGS__\n#define TEXT(...) SPELL(__VA_ARGS__)\n"


def with_flags(tree, *flags, source="", constants="{}"):
    settings = f"[tool.cudagen]\nflags = {json.dumps(flags)}\n"
    settings += f'[tool.cudagen.files."a.cu"]\nconstants = [{constants}]'
    return tree.write({"a.cu": source + kernel("k"), "pyproject.toml": settings})


def text_of_v(tree, *flags, compiler="nvcc"):
    """Return the text that the macro V has after these flags."""
    with_flags(tree, *flags, source=SPELLS, constants='{ SPELLED = "TEXT(V)" }')
    tree.generate("--compiler", compiler)
    return tree.load().a.SPELLED


@pytest.fixture
def ran(tmp_path):
    """The file that a test's command would make, in whichever working folder."""
    yield tmp_path / "ran"
    assert not (tmp_path / "ran").exists()


@compilers
@pytest.mark.parametrize(
    "value",
    [
        "$(touch {})",
        '"`touch {}`"',
        '"$HOME, $(touch {})"',
        r'"\\"; touch {}; "\\"',
        r'"a\n"',
        "(1 << 2); touch {}",
    ],
)
def test_the_value_of_a_macro_stays_text(tree, ran, compiler, value):
    value = value.format(ran.as_posix())
    assert text_of_v(tree, f"-DV={value}", compiler=compiler) == value


@nvcc
@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["-D", "V=$a"], "$a"),
        (["--define-macro=W=1,V=$a"], "$a"),
        (["-DV=$(echo a,b)"], "$(echo a,b)"),
        ([r"-DV=a\,b"], "a,b"),
        ([r"-DV=\"a\""], '"a"'),
        ([r"-DV=\"$a\,b\""], '"$a,b"'),
        (["-DV=$a", "-UV"], "V"),
        (["-UV", "-DV=$a"], "$a"),
        (["-DV=$a", "-DV=b"], "b"),
        (["--compiler-options", "'-DV=1'"], "1"),
        (["-Xcompiler=-Wall -DV=2,-Wextra"], "2"),
    ],
)
def test_nvccs_own_syntax_and_order_hold(tree, flags, text):
    assert text_of_v(tree, *flags) == text


@nvcc
def test_a_macro_in_an_options_file_stays_text(tree, ran):
    tree.write({"flags.txt": f'-DW=1\n"-DV=$(touch {ran})"'})
    assert text_of_v(tree, "-optf", "flags.txt") == f"$(touch {ran})"


@nvcc
@pytest.mark.parametrize(
    "flags",
    [
        ["-Xcompiler", "-DV=1;touch {};"],
        ["-Xcompiler=-Wall>{}"],
        ["--compiler-options=$(touch {})"],
        ["-Xcudafe", "`touch {}`"],
        ["-Xcicc", "-I;touch {};"],
        ["-I`touch {}`"],
        ["-isystem", "$(touch {})"],
        ["--pre-include=$(touch {})"],
        ["-U$(touch {})"],
        ["-Xcudafe='", "-DV=';touch {};'", "-Xcudafe='"],
        ["-I\\,", "-DV=;touch {};"],
    ],
    ids=" ".join,
)
def test_any_other_shell_syntax_is_refused(tree, ran, flags):
    result = with_flags(tree, *(flag.format(ran) for flag in flags)).run()
    assert result.status == 2
    assert re.search("would act on|would take for syntax", result.text), result.text


@nvcc
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVCC_PREPEND_FLAGS", "-DV=$(>{})"),
        ("NVCC_APPEND_FLAGS", "-Xcompiler -Wall>{}"),
        ("INCLUDES", "$(touch {})"),
        ("CUDAFE_FLAGS", ";touch {};"),
    ],
)
def test_shell_syntax_in_nvccs_variables_is_refused(tree, ran, name, value):
    result = with_flags(tree).run(**{name: value.format(ran)})
    assert (result.status, name in result.text) == (2, True)


@nvcc
def test_a_host_compiler_whose_name_is_shell_syntax_is_refused(tree, tmp_path):
    program = script(tmp_path / "bin/g++;touch ran", 'exec g++ "$@"')
    result = with_flags(tree).run("--ccbin", program)
    assert (result.status, "the host compiler g++;" in result.text) == (2, True)
    assert not list(tmp_path.rglob("ran"))


@compilers
def test_an_options_file_reaches_ptxas_too(tree, compiler):
    tree.write({"flags.txt": "-Xptxas -optf,more.txt", "more.txt": "-warn-spills"})
    text = (
        with_flags(tree, "-optf=flags.txt").generate("-v", "--compiler", compiler).text
    )
    assert re.search("ptxas.* -warn-spills unit.ptx", text)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the options file kernels/flags.txt"),
        ("-optf flags.txt", "includes itself"),
        ('-I"a', "within a quote"),
        ("-DA".encode("utf-16"), "must be saved as UTF-8"),
        ("-I", "the flag -I needs a value"),
    ],
)
def test_a_wrong_options_file_is_named(tree, content, message):
    tree.write({"flags.txt": content} if content else {})
    result = with_flags(tree, "-optf=flags.txt").run()
    assert (result.status, message in result.text) == (2, True), result.text


@nvcc
def test_no_accepted_flag_is_syntax_in_nvccs_own_commands(toolkit, tmp_path):
    """Read the commands of dry runs, so that nothing is run whatever they hold."""
    names = "-D", "-DV=", "-U", "-I", "-isystem=", "-include=", "-Xcompiler=", "-Xcicc="
    pieces = *"aaa,, \"\"''\\\\$`;&|>*(~#", '\\"', "\\,"
    chance, checked = random.Random(0), 0
    for _ in range(600):
        text = "".join(chance.choices(pieces, k=chance.randint(2, 5)))
        try:
            flags = Flags([chance.choice(names) + text], Path()).compiler
        except UsageError:
            continue
        if not flags:
            continue
        command = [toolkit.program, "--dryrun", "-ptx", "a.cu", *flags]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        for line in re.findall(r"(?m)^#\$ (?!\w+=)(.* -m64 .*)", said.stderr):
            line = re.sub(r"\\.|\$CICC_PATH", "", line)
            assert not re.search("[$`]", line), flags
            unquoted = re.sub("\"[^\"]*\"|'[^']*'", "", line)
            assert not re.search("[\"';&|>*(#]| ~", unquoted), flags
            checked += 1
    assert checked > 100
