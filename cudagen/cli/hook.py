"""`cudagen --hook`, which keeps a commit from holding a stale or partial output."""

import os
import shutil
import subprocess
from pathlib import Path

from ..generator.output import manifest
from ..generator.pipeline import Options, refresh
from ..generator.project.packages import Package
from ..generator.report import ERROR, Report, shown


def hook(package: Package, options: Options, report: Report) -> int:
    """Regenerate what is stale, and fail if the commit would miss any of the output."""
    written, removed = refresh(package, options, report)
    states = dict.fromkeys(_untracked_files(package.output), "untracked")
    states |= dict.fromkeys(written, "wrote") | dict.fromkeys(removed, "removed")
    if not states:
        return 0
    for path, state in sorted(states.items()):
        report.say(ERROR, f"cudagen: {state} {shown(package.output / path)}")
    report.error(f"run `git add {shown(package.output)}`, and commit again")
    return 1


def _untracked_files(output: Path) -> list[str]:
    """Return the generated files that git does not track, or [] with no repository.

    pre-commit notices when a hook changes a file, but not when it adds one.
    """
    recorded = manifest.read(output)
    if recorded is None or not shutil.which("git"):
        return []
    # In a hook, variables such as GIT_INDEX_FILE may be relative to the working folder,
    # so stay there if possible.
    is_inside = output.is_relative_to(Path.cwd())
    folder = os.path.relpath(output) if is_inside else "."
    result = subprocess.run(
        ["git", "--literal-pathspecs", "ls-files", "-z", "--", folder],
        cwd=None if is_inside else output,
        capture_output=True,
    )
    if result.returncode:
        return []
    tracked = set(map(Path, os.fsdecode(result.stdout).split("\0")))
    paths = [*recorded.files(), manifest.NAME]
    return [path for path in paths if Path(folder, path) not in tracked]
