import json
import shutil
import tempfile

import pytest
from support.trees import Tree, kernel

SOURCE = "#include <assert.h>\nnamespace { __global__ void hidden() {} }\n"


def test_sccache_hits_for_both_compiles_and_changes_nothing(shell, tmp_path):
    sccache = shutil.which("sccache", path=shell.environment["PATH"])
    if not sccache:
        pytest.skip("sccache is not installed")
    snapshots, hits = [], []
    with tempfile.TemporaryDirectory() as short:  # A socket's path must be.
        server = {
            "SCCACHE_DIR": f"{short}/cache",
            "SCCACHE_SERVER_UDS": f"{short}/socket",
        }
        shell(tmp_path, sccache, "--start-server", **server)
        try:
            for name, flags in {
                "a": [],
                "b": ["--launcher", sccache],
                "c": ["--launcher", sccache],
            }.items():
                tree = Tree(tmp_path / name)
                tree.write({"a.cu": SOURCE + kernel("k", "assert(y + X);")})
                tree.generate("-DX=1", "--debug", *flags, **server)
                snapshots.append(tree.snapshot())
                stats = shell(tmp_path, sccache, "-s", "--stats-format=json", **server)
                hits.append(
                    json.loads(stats)["stats"]["cache_hits"]["counts"].get("PTX", 0)
                )
        finally:
            shell(tmp_path, sccache, "--stop-server", **server)
    assert hits == [0, 0, 2]
    assert snapshots[0] == snapshots[1] == snapshots[2]
