"""Which modules a package has, and the sources and settings of each."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..model.naming import identifier, unused
from ..report import Report, UsageError, shown
from ..system.files import IS_WINDOWS, is_device
from . import sources
from .labels import INSTALLED, Labels
from .packages import Layer, Package
from .recipes import MAY_BE_ABSENT, Language, Recipe, read_tuned, tuned_label
from .settings import Settings


def find_recipes(
    package: Package, languages: Sequence[Language], report: Report
) -> list[Recipe]:
    def language_of(path: str) -> Language | None:
        return next((e for e in languages if sources.has_suffix(path, e.SUFFIX)), None)

    wanted = " or ".join(each.SUFFIX for each in languages)
    whole_tree, only = package.source.is_dir(), package.source.name
    if not (whole_tree or language_of(only) or sources.is_header(only)):
        raise UsageError(
            f"the source {shown(package.source)} is neither a folder nor a {wanted} "
            f"file, nor a header ({', '.join(sources.HEADERS)})"
            + _way_to_shaders([only])
        )
    files = sources.find(package.source)
    excluded = package.settings.exclude
    kept = [f for f in files if not any(sources.matches(g, f) for g in excluded)]

    if IS_WINDOWS:  # Before one is opened, which could wait for the keyboard.
        _refuse_devices(package, filter(language_of, kept))

    def select(glob: str, among: list[str], what: str) -> list[str]:
        found = [path for path in among if sources.matches(glob, path)]
        if not found and whole_tree:
            report.warn(f'{what} "{glob}" matches nothing in {shown(package.root)}')
        return found

    for glob in excluded:
        select(glob, files, "exclude")
    for glob in package.files:
        select(glob, files, "[tool.cudagen.files]")

    recipes = []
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
                suffix = Path(glob).suffix or languages[0].SUFFIX
                among = [
                    f for f in kept if language_of(f) or sources.has_suffix(f, suffix)
                ]
                listed += select(glob, among, f"[tool.cudagen.modules.{name}] sources")
        if listed:
            unique = tuple(dict.fromkeys(listed))
            language = language_of(unique[0]) or languages[0]  # It may be a header.
            if other := [f for f in unique if language_of(f) not in (language, None)]:
                raise UsageError(
                    f"[tool.cudagen.modules.{name}] cannot link {unique[0]} with "
                    f"{other[0]}; list the sources of one language"
                )
            recipes.append(
                _recipe(package, name.split("."), unique, table.layer, language)
            )
    claimed = {source for recipe in recipes for source in recipe.sources}
    recipes += [
        _recipe(package, path[: -len(own.SUFFIX)].split("/"), (path,), {}, own)
        for path in kept
        if (own := language_of(path)) and path not in claimed
    ]
    headers = list(filter(sources.is_header, kept))
    globs = package.settings.headers
    chosen = {path for glob in globs for path in select(glob, headers, "headers")}
    recipes += [
        _recipe(package, path.rpartition(".")[0].split("/"), (path,), {}, languages[0])
        for path in headers
        if (path in chosen or not whole_tree) and path not in claimed
    ]
    if not recipes:
        but = " that is not excluded" if any(map(language_of, files)) else ""
        but = but or _way_to_shaders(files) or _way_to_headers(headers)
        raise UsageError(f"{shown(package.source)} has no {wanted} file{but}")
    _check_names(package, recipes)
    _check_for_devices(package, recipes, report)
    _check_paths(recipes, report)
    return _laid_out(package, sorted(recipes, key=lambda recipe: recipe.name))


def exclusions(
    package: Package, recipes: Sequence[Recipe], failed: Sequence[Recipe]
) -> list[str]:
    """The `exclude` that leaves only the other recipes; nothing if there is none."""
    if len(failed) == len(recipes) or any(r.name in package.modules for r in failed):
        return []
    return [*package.settings.exclude, *sorted(each.sources[0] for each in failed)]


def _way_to_headers(headers: list[str]) -> str:
    if not headers:
        return ""
    present = {Path(each).suffix.lower() for each in headers}
    suffix = min(present, key=sources.HEADERS.index)  # The likeliest to have kernels.
    return (
        ". To give each header a module, set `headers` under [tool.cudagen] or "
        f'pass --headers, as in headers = ["**/*{suffix}"]'
    )


def _way_to_shaders(files: list[str]) -> str:
    if any(sources.has_suffix(path, ".wgsl") for path in files):
        return ". For shaders, set `wgsl = true` or pass --wgsl"
    return ""


def _recipe(
    package: Package,
    parts: list[str],
    files: tuple[str, ...],
    own: Layer,
    language: Language,
) -> Recipe:
    def settings_of(paths: tuple[str, ...], top: Layer) -> Settings:
        settings = package.settings
        for glob, layer in package.files.items():
            if any(sources.matches(glob, path) for path in paths):
                if glob not in paths and "contracts" in layer:
                    given = layer["contracts"].items()
                    named = {MAY_BE_ABSENT + name: text for name, text in given}
                    layer = {**layer, "contracts": named}
                settings = settings.overlaid(layer)
        return language.own_settings(settings.overlaid(top))

    # A name is looked up in one file. The module's own are sought in its first.
    for_later = {k: v for k, v in own.items() if k not in ("instantiate", "constants")}
    per_source = tuple(
        settings_of((path,), for_later if index else own)
        for index, path in enumerate(files)
    )
    name, settings = ".".join(map(identifier, parts)), settings_of(files, own)
    labels = Labels.of(package, settings.include)
    return Recipe(
        name, files, settings, per_source, labels, language, package.pyproject
    )._replace(tuned=read_tuned(tuned_label(files[0]), labels))


def _check_names(package: Package, recipes: list[Recipe]) -> None:
    seen: dict[str, Recipe] = {}
    for recipe in recipes:
        first = seen.setdefault(recipe.name.casefold(), recipe)
        if first is not recipe:
            one, other = (shown(package.root / p.sources[0]) for p in (first, recipe))
            raise UsageError(
                f"{one} and {other} would both be the module {recipe.name}. Rename "
                "one, or give it a name under [tool.cudagen.modules]"
            )


def _refuse_devices(package: Package, files: Iterable[str]) -> None:
    for path in files:
        for name in filter(is_device, (p.partition(".")[0] for p in path.split("/"))):
            raise UsageError(
                f"{shown(package.root)}/{path}: on Windows no file or folder can be "
                f"named {name}, which is a device. Rename or exclude it"
            )


def _check_for_devices(package: Package, recipes: list[Recipe], report: Report) -> None:
    for recipe in recipes:
        for device in filter(is_device, recipe.name.split(".")):
            problem = (
                f"{shown(package.root)}/{recipe.sources[0]} makes the module "
                f"{recipe.name}, but on Windows no file or folder can be named "
                f"{device}. Rename it, or give it a name under [tool.cudagen.modules]"
            )
            if IS_WINDOWS:
                raise UsageError(problem)
            report.warn(problem)


def _check_paths(recipes: list[Recipe], report: Report) -> None:
    folders: dict[Path, None] = {}
    for recipe in recipes:
        recipe.language.check_paths(recipe.sources, recipe.labels)
        for source in recipe.sources:
            path = recipe.labels.root / source
            if not path.is_file():
                raise UsageError(f"{shown(path)} leads to no file; mend or exclude it")
        for label in recipe.labels.includes:
            if not label.startswith(INSTALLED):
                folders[recipe.labels.path(label)] = None
    for folder in folders:
        if not folder.is_dir():
            report.warn(f"the include folder {shown(folder.resolve())} does not exist")


def _laid_out(package: Package, recipes: list[Recipe]) -> list[Recipe]:
    children: dict[str, dict[str, None]] = {}
    for recipe in recipes:
        parts = recipe.name.split(".")
        for depth, part in enumerate(parts):
            children.setdefault(".".join(parts[:depth]), {})[part] = None
    top = [name.casefold() for name in children[""]]
    runtime = unused("cudagen", top) if package.settings.standalone else None
    return [
        recipe._replace(
            submodules=tuple(children.get(recipe.name, ())), runtime=runtime
        )
        for recipe in recipes
    ]
