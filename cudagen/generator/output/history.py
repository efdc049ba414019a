"""What an existing output says of its last build, even if its manifest is damaged.

After a merge conflict, each side of the manifest is read on its own. The checks here
make sure that no run silently drops the flags or targets that the output was built
with.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..project.inputs import normalised
from ..project.labels import INSTALLED
from ..project.packages import Package
from ..project.settings import NAME_OF, parse_value
from ..project.targets import installed_gpus
from ..report import NOTE, Report, UsageError, shown
from . import manifest as manifests
from .folder import survey
from .manifest import Manifest, Receipt

_MARKER = re.compile(rb"(<{7,}|\|{7,}|={7,}|>{7,})(?:\s|$)")
_MODULES = re.compile(rb'"modules"\s*:')
_FILE = re.compile(rb'"[^"\n]+\.py"(?=: "[0-9a-f]{32}")')


class History(NamedTuple):
    """What could be recovered from an output's manifest."""

    intact: bool  # whether the manifest was read whole
    sides: list[Manifest]  # two after a merge conflict; none if nothing can be read
    listed: frozenset[str]  # the files that cudagen wrote
    lost: bool = False  # there is an output, but no record of its targets and flags
    fault: str = ""  # what is wrong with a manifest that is not intact

    def merged(self) -> Manifest | None:
        """Return one manifest with both sides' modules, and their targets if equal."""
        if len(self.sides) < 2:
            return next(iter(self.sides), None)
        ours, theirs = self.sides
        modules = theirs.modules | {
            name: _merged(receipt, theirs.modules.get(name, receipt))
            for name, receipt in ours.modules.items()
        }
        targets = ours.targets if ours.targets == theirs.targets else []
        return ours._replace(targets=targets, modules=modules)


def _merged(ours: Receipt, theirs: Receipt) -> Receipt:
    if ours == theirs:
        return ours
    # git may have mixed the lines of both builds, so mark the module as stale.
    return ours._replace(settings="", targets=[*{*ours.targets, *theirs.targets}])


def read(output: Path, remembered: Manifest | None = None) -> History:
    """Recover what an output records. `remembered` replaces an unreadable manifest."""
    if whole := manifests.read(output):
        return History(True, [whole], frozenset(whole.files()))
    path = output / manifests.NAME
    data = normalised(path.read_bytes()) if path.is_file() else b""
    found = [_salvaged(text, output) for text in _sides(data)]
    sides = list(filter(None, found if all(found) else [remembered]))
    listed = {path for side in sides for path in side.files()}
    if manifests.MARK.encode() in data:
        quoted = _FILE.findall(data)
        listed.update(name[1:-1].decode(errors="replace") for name in quoted)
    left = survey(output, listed)
    # Nothing is lost if a first run is still writing, or was killed while it wrote.
    unfinished = left.partial and not path.exists()
    lost = bool(left.generated and not sides and not unfinished)
    fault = "is damaged" if path.exists() else "is missing"
    if any(map(_MARKER.match, data.splitlines())):
        fault = "has a merge conflict"
    return History(False, sides, frozenset(listed), lost, fault)


def _sides(data: bytes) -> list[bytes]:
    """Split a text with conflict markers into the distinct versions that it holds."""
    ours, theirs = list[bytes](), list[bytes]()
    after = {b"<": [ours], b"|": [], b"=": [theirs], b">": [ours, theirs]}
    receivers, width = [ours, theirs], 0
    for line in data.splitlines(keepends=True):
        marker = _MARKER.match(line)
        # A conflict within the common ancestor has longer markers.
        if marker and width in (0, len(marker[1])):
            receivers, width = after[line[:1]], len(marker[1])
        else:
            for side in receivers:
                side.append(line)
    return list(dict.fromkeys(map(b"".join, (ours, theirs))))


def _salvaged(data: bytes, output: Path) -> Manifest | None:
    """Parse a manifest, or at least its targets and flags, which come first."""
    head = _MODULES.split(data)[0] + b'"modules": {}, "support": {}}'
    return manifests.parse(data, output) or manifests.parse(head, output)


def as_layer(flags: Mapping[str, Any], root: Path) -> dict[str, Any]:
    """Parse a manifest's recorded flags as if they were given again."""
    layer = {}
    for key, value in flags.items():
        try:
            layer[NAME_OF[key]] = parse_value(NAME_OF[key], value, root)
        except (KeyError, ValueError):
            raise UsageError(
                f"{manifests.NAME} records {key} = {value!r}, which is not a setting of"
                " this cudagen. Upgrade cudagen, or restore the file"
            ) from None
    if any(folder.text.startswith("{include") for folder in layer.get("include", ())):
        raise UsageError(
            "the output was built with -I for a folder outside the project; move that "
            "to `include` in pyproject.toml, and run cudagen"
        )
    return layer


def refuse_lacking(package: Package, past: History) -> None:
    """Raise if the output was built with flags that this run lacks.

    A pre-commit hook would otherwise rebuild everything without them.
    """
    for side in past.sides:
        if lacking := _lacking(package, side):
            lines = (
                f"    {key} = {_as_toml(package, key, v)}" for key, v in lacking.items()
            )
            cure = (
                "If they are no longer wanted, run cudagen once"
                if past.intact
                else f"To repair {manifests.NAME} and keep them, run cudagen once"
            )
            raise UsageError(
                f"{shown(package.output)} was built with flags that this run lacks. "
                "Add them under [tool.cudagen] in pyproject.toml:\n\n"
                + "\n".join(lines)
                + f"\n\n{cure} without --check or --hook"
            )


def refuse_unknown(package: Package, past: History) -> None:
    """Raise if the output's targets are lost or in conflict, and none are given."""
    if past.lost:
        raise UsageError(
            f"{_loss(package)}. Restore it from version control, or run cudagen with "
            "--arch and your other flags, and without --hook"
        )
    targets = [", ".join(side.targets) for side in past.sides]
    if len(set(targets)) > 1 and not package.settings.arch:
        raise _disagreement(package, "targets", targets, "--arch")


def carried_over(package: Package, past: History, report: Report) -> Package:
    """Return the package, plus any flags of its damaged manifest that this run lacks.

    Repairing the manifest then does not change how the output is built.
    """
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
    """Return the recorded flags that the package's settings no longer include."""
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
    """Spell a recorded flag's value as the user would write it in pyproject.toml."""

    def folder(label: str) -> str:
        if label.startswith(INSTALLED):
            return label
        if label.startswith("{"):
            return "<a folder outside the project>"
        base = package.pyproject.parent if package.pyproject else Path.cwd()
        path = package.root / label
        is_reachable = path.drive.lower() == base.drive.lower()
        return Path(os.path.relpath(path, base) if is_reachable else path).as_posix()

    shown_value = list(map(folder, value)) if key == "include" else value
    return json.dumps(shown_value, ensure_ascii=False)
