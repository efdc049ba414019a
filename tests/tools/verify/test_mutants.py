"""A quick sample of `benchmarks/mutants.py`."""

import re

from support.trees import REPOSITORY


def test_seeded_faults_in_an_example_are_found(tree):
    script = REPOSITORY / "benchmarks/mutants.py"
    result = tree.python(script, "--count", "11", "-k", "examples/torch_layer/*")
    assert result.status == 0, result.text
    found = dict(re.findall(r"(?m)^(\w+): (\d+) found", result.text))
    assert sum(map(int, found.values())) == 11, result.text
    assert [kind for kind in found if found[kind] == "0"] == ["barrier"]  # It has none.
