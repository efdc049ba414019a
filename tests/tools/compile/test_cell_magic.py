import sys

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import cudagen


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.run_cell("%load_ext cudagen").raise_error()
    return shell


def test_a_cell_binds_its_names(notebook):
    notebook.user_ns["tile"] = 64
    cell = """\
%%cudagen -D TILE={tile} --instantiate "fill<int, 2>" --constants TILE --no-cubin
struct Pair { int a, b; };
constexpr int tile = 1;
template <class T, int N> __global__ void fill(T* y, Pair pair) {}
"""
    notebook.run_cell(cell).raise_error()
    shown = notebook.run_cell("TILE, fill.members[0].name, Pair(a=1, b=2).b")
    assert shown.result == (64, "fill<int, 2>", 2)
    assert "PTX" not in notebook.user_ns and notebook.user_ns["tile"] == 64


def test_only_the_notebooks_variables_are_expanded(notebook):
    names = "p", "line", "shell", "parts", "cell", "index", "formatter", "parser"
    notebook.user_ns.update({name: value for value, name in enumerate(names)})
    flags = " ".join(f"-D {n.upper()}={{{n}}} --constants {n.upper()}" for n in names)
    notebook.run_cell(f"%%cudagen {flags}\n__global__ void k() {{}}").raise_error()
    assert [notebook.user_ns[name.upper()] for name in names] == list(range(8))


def test_braces_that_name_no_variable_stay(notebook):
    cell = "%%cudagen -D ONE={p} --constants N\nconstexpr int p = 5, N ONE;"
    notebook.run_cell(f"{cell}\n__global__ void k() {{}}").raise_error()
    assert notebook.user_ns["N"] == 5


def test_a_marker_is_no_variable(notebook):
    notebook.user_ns["cuda"] = "two words"
    cell = "%%cudagen -I {cuda}/include\n__global__ void k() {}"
    notebook.run_cell(cell).raise_error()
    assert notebook.user_ns["k"].name == "k"


def test_an_error_has_the_line_of_the_cell_and_binds_nothing(notebook, capsys):
    notebook.run_cell("%%cudagen\n__global__ void k(int* y) {}\n").raise_error()
    earlier = notebook.user_ns["k"]
    failed = notebook.run_cell("%%cudagen\n\n__global__ void k() {\n  oops;\n}\n")
    assert isinstance(failed.error_in_exec, cudagen.CompileError)
    shown = capsys.readouterr().out
    assert "<cell>(4): error" in shown and "Traceback" not in shown
    assert notebook.user_ns["k"] is earlier


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--nonsense", "unrecognized"), ("--math quick", "fused"), ("-D 'A", "quotation")],
)
def test_wrong_flags(notebook, flags, message):
    with pytest.raises(UsageError, match=f"%%cudagen: .*{message}"):
        notebook.run_cell_magic("cudagen", flags, "// nothing")
