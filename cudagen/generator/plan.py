"""Which modules a package has, and the sources and settings of each."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from . import sources
from .errors import UsageError
from .fingerprints import digest
from .names import identifier, unused
from .places import CUDA, Places, refuse_unsafe
from .project import Layer, Package
from .report import Report, shown
from .settings import COMPILE, DECLARED, FILE, Settings

_SHAPING = [
    name
    for name, setting in DECLARED.items()
    if setting.scope in (COMPILE, FILE) and name not in ("arch", "min_arch")
]
# The sources of a linked module may differ in these, and share the rest.
_PER_SOURCE = "define", "flags", "std", "instantiate", "constants"


class ModulePlan(NamedTuple):
    name: str  # dotted, within the package
    sources: tuple[str, ...]  # labels; several are linked
    settings: Settings  # with those of every source
    per_source: tuple[Settings, ...]
    places: Places
    submodules: tuple[str, ...] = ()  # as when `nn.cu` lies beside `nn/`
    runtime: str | None = None  # the subpackage that a standalone output carries

    @property
    def output(self) -> str:
        stem = self.name.replace(".", "/")
        return f"{stem}/__init__.py" if self.submodules else f"{stem}.py"

    def settings_digest(self) -> str:
        """Covers all that shapes the module but its files, targets and compiler."""
        values: dict[str, Any] = {n: getattr(self.settings, n) for n in _SHAPING}
        values["include"] = self.places.includes
        # Defaults are left out, so that a new setting makes no output stale.
        defaults = Settings._field_defaults
        chosen = {name: v for name, v in values.items() if v != defaults[name]}
        if len(self.sources) > 1:
            own = ([getattr(s, name) for name in _PER_SOURCE] for s in self.per_source)
            chosen["per source"] = list(own)
        parts = [chosen, self.sources, self.submodules, self.runtime]
        return digest(json.dumps(parts, sort_keys=True).encode())


def plan_modules(package: Package, report: Report) -> list[ModulePlan]:
    files = sources.find(package.source)
    whole_tree = package.source.is_dir()
    excluded = package.settings.exclude
    kept = [f for f in files if not any(sources.matches(g, f) for g in excluded)]

    def select(glob: str, among: list[str], what: str) -> list[str]:
        found = [path for path in among if sources.matches(glob, path)]
        if not found and whole_tree:
            report.warn(f'{what} "{glob}" matches nothing in {shown(package.root)}')
        return found

    for glob in excluded:
        select(glob, files, "exclude")
    for glob in package.files:
        select(glob, files, "[tool.cudagen.files]")

    plans = []
    for name, table in package.modules.items():
        listed = []
        for glob in table.sources:
            if (
                whole_tree
                and (package.root / glob).is_file()
                and not Path(glob).is_absolute()
            ):
                listed.append(Path(glob).as_posix())
            else:  # A glob that names a folder means its sources, not its headers.
                among = [
                    f for f in kept if f.endswith((".cu", Path(glob).suffix or ".cu"))
                ]
                listed += select(glob, among, f"[tool.cudagen.modules.{name}] sources")
        if listed:
            unique = tuple(dict.fromkeys(listed))
            plans.append(_plan(package, name.split("."), unique, table.layer))
    claimed = {source for plan in plans for source in plan.sources}
    plans += [
        _plan(package, path.removesuffix(".cu").split("/"), (path,), {})
        for path in kept
        if path.endswith(".cu") and path not in claimed
    ]
    if not plans:
        but = " that is not excluded" if any(f.endswith(".cu") for f in files) else ""
        raise UsageError(f"{shown(package.source)} has no .cu file{but}")
    _check_names(package, plans)
    _check_paths(plans, report)
    return _laid_out(package, sorted(plans, key=lambda plan: plan.name))


def _plan(
    package: Package, parts: list[str], files: tuple[str, ...], own: Layer
) -> ModulePlan:
    def settings_of(paths: tuple[str, ...], top: Layer) -> Settings:
        settings = package.settings
        for glob, layer in package.files.items():
            if any(sources.matches(glob, path) for path in paths):
                settings = settings.overlaid(layer)
        return settings.overlaid(top)

    # A name is looked up in one file. The module's own are sought in its first.
    for_later = {k: v for k, v in own.items() if k not in ("instantiate", "constants")}
    per_source = tuple(
        settings_of((path,), for_later if index else own)
        for index, path in enumerate(files)
    )
    name, settings = ".".join(map(identifier, parts)), settings_of(files, own)
    return ModulePlan(
        name, files, settings, per_source, Places.of(package, settings.include)
    )


def _check_names(package: Package, plans: list[ModulePlan]) -> None:
    seen: dict[str, ModulePlan] = {}
    for plan in plans:
        first = seen.setdefault(plan.name.casefold(), plan)
        if first is not plan:
            one, other = (shown(package.root / p.sources[0]) for p in (first, plan))
            raise UsageError(
                f"{one} and {other} would both be the module {plan.name}. Rename one, "
                "or give it a name under [tool.cudagen.modules]"
            )


def _check_paths(plans: list[ModulePlan], report: Report) -> None:
    folders: dict[Path, None] = {}
    for plan in plans:
        for source in plan.sources:
            path = plan.places.root / source
            refuse_unsafe(path, "the source")
            if not path.is_file():
                raise UsageError(f"{shown(path)} leads to no file; mend or exclude it")
        for label in plan.places.includes:
            refuse_unsafe(plan.places.argument(label), "the include path", True)
            if not label.startswith(CUDA):
                folders[plan.places.path(label)] = None
    for folder in folders:
        if not folder.is_dir():
            report.warn(f"the include folder {shown(folder.resolve())} does not exist")


def _laid_out(package: Package, plans: list[ModulePlan]) -> list[ModulePlan]:
    children: dict[str, dict[str, None]] = {}
    for plan in plans:
        parts = plan.name.split(".")
        for depth, part in enumerate(parts):
            children.setdefault(".".join(parts[:depth]), {})[part] = None
    top = [name.casefold() for name in children[""]]
    runtime = unused("cudagen", top) if package.settings.standalone else None
    return [
        plan._replace(submodules=tuple(children.get(plan.name, ())), runtime=runtime)
        for plan in plans
    ]
