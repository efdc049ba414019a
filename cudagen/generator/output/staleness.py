"""Decides whether an output is stale, with no compiler, GPU or cache."""

import os
from contextlib import suppress
from pathlib import Path

from ..project.inputs import Files, Inputs, digest, normalised
from ..project.packages import Package
from ..project.recipes import Recipe, Targets, tuned_label
from ..report import shown
from . import folder as output
from .cache import Rendered
from .folder import read
from .manifest import INIT, Manifest, Receipt, digest_around_listing


def why_stale(
    package: Package,
    recipe: Recipe,
    targets: Targets,
    receipt: Receipt | None,
    files: Files,
) -> str | None:
    """Return why a module must be rebuilt, or None if its manifest entry holds."""
    if receipt is None:
        return f"{shown(package.root / recipe.sources[0])} is new"
    if differing := sorted(set(recipe.sources).symmetric_difference(receipt.sources)):
        return f"its sources changed: {shown(package.root / differing[0])}"
    if receipt.settings != recipe.settings_digest():
        return "its settings changed"
    wanted = list(map(str, targets))
    if receipt.targets != wanted:
        return f"it was built for {', '.join(receipt.targets)}, not {', '.join(wanted)}"
    tuned = tuned_label(recipe.sources[0])
    if files.digest(recipe.labels.path(tuned)) and tuned not in receipt.inputs:
        return f"{shown(recipe.labels.path(tuned))} is new"
    probed, searched = tuple(receipt.probed), tuple(receipt.searched)
    inputs = Inputs(receipt.inputs, tuple(receipt.unread), {}, probed, searched)
    if label := files.changed(inputs, recipe.labels):
        path = recipe.labels.path(label)
        if label not in (*receipt.inputs, *probed):
            change = "is new, and an #include or __has_include would now find it"
        else:
            change = "changed" if path.exists() else "is gone"
        return f"{shown(Path(os.path.normpath(path)))} {change}"
    return next(iter(_damage(package, receipt.output, files)), None)


def other_problems(
    package: Package, recipes: list[Recipe], previous: Manifest, files: Files
) -> list[str]:
    """Return what `why_stale` misses: leftover modules and damaged support files."""
    wanted = {recipe.name for recipe in recipes}
    support = dict(previous.support)
    if _init_is_intact(package, previous, files):
        del support[INIT]
    problems = _damage(package, support, files)
    if not previous.is_of(package):
        problems.append(f"{shown(package.output)} was built from another source")
    for name, receipt in previous.modules.items():
        if name not in wanted:
            where = "".join(f" ({shown(package.output / p)})" for p in receipt.output)
            sources = ", ".join(receipt.sources)
            problems.append(f"{name}{where} is an orphan: {sources} no longer makes it")
    recorded = previous.files()
    return problems + [
        f"{shown(package.output / path)} is an orphan: no source makes it"
        for path in output.survey(package.output).generated
        if path not in recorded
    ]


def _init_is_intact(package: Package, previous: Manifest, files: Files) -> bool:
    """Return whether `__init__.py` matches its recorded hash, listings aside.

    A manifest of format 1 hashes the whole file. The result is then False, and the
    caller compares the file like any other.
    """
    path = package.output / INIT
    if not files.digest(path):
        return False
    found = digest_around_listing(normalised(path.read_bytes()), previous.functions())
    return found == previous.support.get(INIT)


def _damage(package: Package, expected: dict[str, str], files: Files) -> list[str]:
    """Return a problem for each generated file that lacks its `expected` hash."""
    found = {path: files.digest(package.output / path) for path in expected}
    return [
        shown(package.output / path) + (" was edited by hand" if now else " is missing")
        for path, now in found.items()
        if now != expected[path]
    ]


def in_existing_style(output: Path, receipt: Receipt, built: Rendered) -> Rendered:
    """Keep a module's existing text if only black's formatting would change it.

    Otherwise two people with different releases of black would undo each other's
    output.
    """
    if receipt.unformatted != built.unformatted:
        return built
    for path, expected in receipt.output.items():
        with suppress(OSError, UnicodeError):
            text = read(output / path)
            if digest(text.encode()) == expected:
                return built._replace(text=text)
    return built
