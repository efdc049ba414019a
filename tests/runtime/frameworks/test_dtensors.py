"""Functions on DTensors, over four local ranks. `on_four_ranks.py` has the checks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.trees import REPOSITORY


def test_four_ranks_give_what_one_device_does(build, tmp_path):
    pytest.importorskip("torch")
    built, script = build("steps", "--no-cubin"), Path(__file__).with_name(
        "on_four_ranks.py"
    )
    environment = os.environ | {
        "PYTHONPATH": str(REPOSITORY),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, script, str(rank), tmp_path / "store", built.output],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(4)
    ]
    try:
        outputs = [each.communicate(timeout=300)[0] for each in ranks]
    finally:
        for each in ranks:
            each.kill()
    assert not any(each.returncode for each in ranks), "\n".join(outputs)
    assert "it_compiles_and_casts" in outputs[0]
