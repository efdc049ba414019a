"""Asks git about an output. pre-commit itself does not notice new files."""

import os
import shutil
import subprocess
from pathlib import Path

from ..generator.output import manifest


def untracked_outputs(output: Path) -> list[str]:
    """Nothing, outside a repository."""
    recorded = manifest.read(output)
    if recorded is None or not shutil.which("git"):
        return []
    # Within a hook, git's variables may be relative to the folder that we started in.
    inside = output.is_relative_to(Path.cwd())
    folder = os.path.relpath(output) if inside else "."
    result = subprocess.run(
        ["git", "--literal-pathspecs", "ls-files", "-z", "--", folder],
        cwd=None if inside else output,
        capture_output=True,
    )
    if result.returncode:
        return []
    tracked = set(map(Path, os.fsdecode(result.stdout).split("\0")))
    paths = [*recorded.files(), manifest.NAME]
    return [path for path in paths if Path(folder, path) not in tracked]
