"""What a watcher knows of a package: the verdict of `check`, and what it rests on."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..generator.output import manifest
from ..generator.pipeline import check, languages_of
from ..generator.project import sources
from ..generator.project.discovery import find_recipes
from ..generator.project.inputs import Files, stamp
from ..generator.project.packages import Package
from ..generator.report import SILENT, Report, UsageError

Stamps = dict[str, tuple[int, ...]]


class Evidence(NamedTuple):
    """While it stays equal, another build would end as the last one did."""

    package: Package
    problems: list[str]
    digests: dict[str, str | None]  # of every file that was read or looked for


def gather(package: Package) -> Evidence:
    files, silent = Files(), Report(SILENT)
    try:
        for recipe in find_recipes(package, languages_of(package.settings), silent):
            # No manifest lists the headers of a source that fails to compile.
            list(files.included(recipe.sources, recipe.labels))
        problems = check(package, silent, files)
    except (UsageError, OSError) as error:
        problems = [str(error)]
    return Evidence(package, problems, files.seen())


def paths_behind(evidence: Evidence) -> set[str]:
    """Where a change may alter the evidence. A folder changes as files come and go."""
    package = evidence.package
    paths = {package.pyproject, package.settings.source, package.settings.output}
    paths |= {package.project_folder / "pyproject.toml", package.output / manifest.NAME}
    for tree in filter(Path.is_dir, (package.source, package.output)):
        with suppress(OSError):
            paths.update(tree / p for p in sources.walk(tree) if p.endswith("/"))
    return {*evidence.digests, *(str(path) for path in paths if path)}


def stamps(paths: Iterable[str]) -> Stamps:
    return {path: stamp(path) for path in paths}
