"""Sees that no run drops, unasked, the flags and targets of an existing output."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..project.labels import INSTALLED
from ..project.packages import Package
from ..project.settings import NAME_OF, parse_value
from ..project.target_choice import installed_gpus
from ..reporting.errors import UsageError
from ..reporting.report import NOTE, Report, shown
from . import manifest as manifests
from .history import History
from .manifest import Manifest


def as_layer(flags: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """Recorded flags, as if they were given again."""
    layer = {}
    for key, value in flags.items():
        try:
            layer[NAME_OF[key]] = parse_value(NAME_OF[key], value, root)
        except (KeyError, ValueError):
            raise UsageError(
                f"{manifests.NAME} records {key} = {value!r}, which is no setting of "
                "this cudagen. Upgrade cudagen, or restore the file"
            ) from None
    if any(folder.text.startswith("{include") for folder in layer.get("include", ())):
        raise UsageError(
            "the output was built with -I for a folder outside the project; move that "
            "to `include` in pyproject.toml, and run cudagen"
        )
    return layer


def refuse_lacking(package: Package, past: History) -> None:
    """Or a hook would quietly rebuild everything without them."""
    for side in past.sides:
        if lacking := _lacking(package, side):
            lines = (
                f"    {key} = {_as_toml(package, key, v)}" for key, v in lacking.items()
            )
            cure = (
                "If they are no longer wanted, run cudagen once"
                if past.intact
                else f"To mend {manifests.NAME} and keep them, run cudagen once"
            )
            raise UsageError(
                f"{shown(package.output)} was built with flags that this call lacks. "
                "Add them under [tool.cudagen] in pyproject.toml:\n\n"
                + "\n".join(lines)
                + f"\n\n{cure} without --check or --hook"
            )


def refuse_unknown(package: Package, past: History) -> None:
    """Raise unless it is certain what the output is to be built for."""
    if past.lost:
        raise UsageError(
            f"{_loss(package)}. Restore it from version control, or run cudagen with "
            "--arch and your other flags, and without --hook"
        )
    targets = [", ".join(side.targets) for side in past.sides]
    if len(set(targets)) > 1 and not package.settings.arch:
        raise _disagreement(package, "targets", targets, "--arch")


def carried_over(package: Package, past: History, report: Report) -> Package:
    """For a plain run that mends a manifest: with the flags that the call omits."""
    named = package.settings.arch or os.environ.get("CUDA_ARCH", "").strip()
    if past.lost and (named or installed_gpus()):
        report.warn(f"{_loss(package)}; using those of this call")
        return package
    refuse_unknown(package, past)
    given = manifests.portable(package, package.flags)
    omitted = [
        {key: v for key, v in _lacking(package, side).items() if key not in given}
        for side in past.sides
    ]
    if not any(omitted):
        return package
    if omitted[0] != omitted[-1]:
        raise _disagreement(package, "flags", list(map(json.dumps, omitted)), "flags")
    layer = as_layer(omitted[0], package.root)
    report.say(NOTE, f"cudagen: keeping the recorded flags {json.dumps(omitted[0])}")
    settings = package.settings.overlaid(layer)
    return package._replace(settings=settings, flags={**package.flags, **layer})


def _loss(package: Package) -> str:
    return (
        f"{shown(package.output / manifests.NAME)} cannot be read, so the targets and "
        "flags of the output are unknown"
    )


def _disagreement(
    package: Package, what: str, sides: list[str], means: str
) -> UsageError:
    return UsageError(
        f"{shown(package.output / manifests.NAME)} has a merge conflict whose sides "
        f"differ in their {what}: {' against '.join(sides)}. Run cudagen with the "
        f"{means} that you want, or check out one side of that file"
    )


def _lacking(package: Package, previous: Manifest) -> dict[str, Any]:
    now = manifests.portable(package, package.settings._asdict())
    given = manifests.portable(package, package.flags)
    lacking = {}
    for key, value in previous.flags.items():
        if isinstance(value, list):
            if absent := [item for item in value if item not in now.get(key, ())]:
                lacking[key] = absent
        elif key not in given and now.get(key) != value:
            lacking[key] = value
    return lacking


def _as_toml(package: Package, key: str, value: Any) -> str:
    def folder(label: str) -> str:
        if label.startswith("{"):
            return (
                label
                if label.startswith(INSTALLED)
                else "<a folder outside the project>"
            )
        base = package.pyproject.parent if package.pyproject else Path.cwd()
        path = package.root / label
        is_reachable = path.drive.lower() == base.drive.lower()
        return Path(os.path.relpath(path, base) if is_reachable else path).as_posix()

    shown_value = list(map(folder, value)) if key == "include" else value
    return json.dumps(shown_value, ensure_ascii=False)
