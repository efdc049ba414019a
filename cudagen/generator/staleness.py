"""Judges an output by the repository alone: no compiler, GPU or cache."""

import json
import os
from pathlib import Path
from typing import Any

from . import manifest as manifests
from . import output
from .errors import UsageError
from .fingerprints import Files, Inputs
from .manifest import Manifest, Record
from .places import CUDA
from .plan import ModulePlan
from .project import Package
from .report import shown
from .targets import Targets


def why_stale(
    package: Package,
    plan: ModulePlan,
    targets: Targets,
    record: Record | None,
    files: Files,
) -> str | None:
    if record is None:
        return f"{shown(package.root / plan.sources[0])} is new"
    if differing := sorted(set(plan.sources).symmetric_difference(record.sources)):
        return f"its sources changed: {shown(package.root / differing[0])}"
    if record.settings != plan.settings_digest():
        return "its settings changed"
    wanted = list(map(str, targets))
    if record.targets != wanted:
        return f"it was built for {', '.join(record.targets)}, not {', '.join(wanted)}"
    inputs = Inputs(record.inputs, tuple(record.unread), {})
    if label := files.changed(inputs, plan.places):
        path = plan.places.path(label)
        if label not in record.inputs:
            change = "is new, and an #include would now find it"
        else:
            change = "changed" if path.exists() else "is gone"
        return f"{shown(Path(os.path.normpath(path)))} {change}"
    return next(iter(_damage(package, record.output, files)), None)


def other_problems(
    package: Package, plans: list[ModulePlan], previous: Manifest, files: Files
) -> list[str]:
    """What is stale beside the modules that the sources ask for."""
    planned = {plan.name for plan in plans}
    problems = _damage(package, previous.support, files)
    if previous.source != manifests.source_label(package):
        problems.append(f"{shown(package.output)} was built from another source")
    for name, record in previous.modules.items():
        if name not in planned:
            where = "".join(f" ({shown(package.output / p)})" for p in record.output)
            sources = ", ".join(record.sources)
            problems.append(f"{name}{where} is an orphan: {sources} no longer makes it")
    recorded = previous.files()
    return problems + [
        f"{shown(package.output / path)} is an orphan: no source makes it"
        for path in output.survey(package.output).generated
        if path not in recorded
    ]


def _damage(package: Package, expected: dict[str, str], files: Files) -> list[str]:
    found = {path: files.digest(package.output / path) for path in expected}
    return [
        shown(package.output / path) + (" was edited by hand" if now else " is missing")
        for path, now in found.items()
        if now != expected[path]
    ]


def refuse_lacking_flags(package: Package, previous: Manifest) -> None:
    """Or a hook would quietly rebuild everything without them."""
    now = manifests.portable(package, package.settings._asdict())
    given = manifests.portable(package, package.flags)
    lacking = {}
    for key, value in previous.flags.items():
        if isinstance(value, list):
            if absent := [item for item in value if item not in now.get(key, ())]:
                lacking[key] = absent
        elif key not in given and now.get(key) != value:
            lacking[key] = value
    if lacking:
        lines = (
            f"    {key} = {_as_toml(package, key, v)}" for key, v in lacking.items()
        )
        raise UsageError(
            f"{shown(package.output)} was built with flags that this call lacks. Add "
            "them under [tool.cudagen] in pyproject.toml:\n\n"
            + "\n".join(lines)
            + "\n\nIf they are no longer wanted, run cudagen once without --check or "
            "--hook"
        )


def _as_toml(package: Package, key: str, value: Any) -> str:
    def folder(label: str) -> str:
        if label.startswith("{"):
            return label if label.startswith(CUDA) else "<a folder outside the project>"
        base = package.pyproject.parent if package.pyproject else Path.cwd()
        return Path(os.path.relpath(package.root / label, base)).as_posix()

    shown_value = list(map(folder, value)) if key == "include" else value
    return json.dumps(shown_value, ensure_ascii=False)
