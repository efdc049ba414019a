import importlib

import pytest
from support.trees import Tree, kernel

from cudagen import stdlib


def test_a_module_cut_short_anywhere_says_so(tree):
    tree.write({"a.cu": kernel("k")}).generate()
    path = tree.output / "a.py"
    text = path.read_text()
    ends = [0, *(n + 1 for n in range(len(text) - 3) if text[n] == "\n")]
    for end in *ends, text.rindex(".define") + 3:
        path.write_text(text[:end])
        with pytest.raises(ImportError, match=r"\.a is cut short or damaged; run"):
            tree.load().a.k.pack(None)
        with pytest.raises(ImportError, match="cut short"):
            stdlib.kernel(f"{tree.load().__name__}.a.k")


@pytest.mark.parametrize("before", ["@_module", "_module.define"])
def test_one_that_is_imported_by_its_full_name(tmp_path, before):
    tree = Tree(tmp_path).write({"a.cu": kernel("k")})
    tree.generate()
    path = tree.output / "a.py"
    path.write_text(path.read_text().partition(before)[0])
    module = importlib.import_module(f"{tree.load().__name__}.a")
    with pytest.raises(ImportError, match="cut short"):
        module.k[1, 1](None)
