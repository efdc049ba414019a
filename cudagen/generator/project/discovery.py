"""Finds a package's modules, and makes the `Recipe` of each."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..model.identifiers import identifier, unused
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
    """Return the recipe of every module in a package, sorted by name.

    Modules come from three places, and a file that an earlier one uses is skipped:

    1. Each `[tool.cudagen.modules.NAME]` table makes a module of its sources.
    2. Each other source file makes a module, named after its path.
    3. Each header that the setting `headers` selects makes one in the same way.

    Args:
        package: The package.
        languages: Its languages. Headers belong to the first.
        report: Receives warnings of globs that match nothing, and of missing folders.

    Raises:
        UsageError: There are no modules, or one has an unusable name or path.
    """
    tree = _Tree(package, languages, report)
    recipes = list(tree.named_modules())
    claimed = {source for recipe in recipes for source in recipe.sources}
    recipes += tree.file_modules(claimed)
    if not recipes:
        raise tree.no_modules_error()
    _check_names(package, recipes)
    _check_for_devices(package, recipes, report)
    _check_paths(recipes, report)
    return _laid_out(package, sorted(recipes, key=lambda recipe: recipe.name))


def exclusions(
    package: Package, recipes: Sequence[Recipe], failed: Sequence[Recipe]
) -> list[str]:
    """Return an `exclude` list that leaves out the failed modules, if possible."""
    if len(failed) == len(recipes) or any(r.name in package.modules for r in failed):
        return []
    return [*package.settings.exclude, *sorted(each.sources[0] for each in failed)]


class _Tree:
    """The files of a package's source, and the modules that they make."""

    def __init__(
        self, package: Package, languages: Sequence[Language], report: Report
    ) -> None:
        self._package, self._languages, self._report = package, languages, report
        self._suffixes = " or ".join(each.SUFFIX for each in languages)
        self._is_folder, name = package.source.is_dir(), package.source.name
        if not (self._is_folder or self._language_of(name) or sources.is_header(name)):
            raise UsageError(
                f"the source {shown(package.source)} is neither a folder nor a "
                f"{self._suffixes} file, nor a header ({', '.join(sources.HEADERS)})"
                + _shader_hint([name])
            )
        self._files, excluded = sources.find(package.source), package.settings.exclude
        self._kept = [
            path
            for path in self._files
            if not any(sources.matches(glob, path) for glob in excluded)
        ]
        self._headers = list(filter(sources.is_header, self._kept))
        if IS_WINDOWS:  # Opening `con.cu` would wait for the keyboard.
            _refuse_devices(package, filter(self._language_of, self._kept))
        for glob in excluded:
            self._select(glob, self._files, "exclude")
        for glob in package.files:
            self._select(glob, self._files, "[tool.cudagen.files]")

    def named_modules(self) -> Iterator[Recipe]:
        """Yield the recipe of each `[tool.cudagen.modules.NAME]` table."""
        for name, table in self._package.modules.items():
            where = f"[tool.cudagen.modules.{name}]"
            found = (
                path for glob in table.sources for path in self._named(glob, where)
            )
            if not (paths := tuple(dict.fromkeys(found))):
                continue
            language = self._language_of(paths[0]) or self._languages[0]
            for path in paths:
                if self._language_of(path) not in (language, None):
                    raise UsageError(
                        f"{where} cannot link {paths[0]} with {path}; list the sources "
                        "of one language"
                    )
            yield _recipe(self._package, name.split("."), paths, table.layer, language)

    def file_modules(self, claimed: set[str]) -> Iterator[Recipe]:
        """Yield a recipe for each source and selected header that is not `claimed`."""
        globs = self._package.settings.headers
        selected = {
            path
            for glob in globs
            for path in self._select(glob, self._headers, "headers")
        }
        paths = list(filter(self._language_of, self._kept))
        paths += [
            path for path in self._headers if path in selected or not self._is_folder
        ]
        for path in paths:
            if path not in claimed:
                parts = path.rpartition(".")[0].split("/")
                language = self._language_of(path) or self._languages[0]
                yield _recipe(self._package, parts, (path,), {}, language)

    def no_modules_error(self) -> UsageError:
        if any(map(self._language_of, self._files)):
            rest = " that is not excluded"
        else:
            rest = _shader_hint(self._files) or _header_hint(self._headers)
        source = shown(self._package.source)
        return UsageError(f"{source} has no {self._suffixes} file{rest}")

    def _language_of(self, path: str) -> Language | None:
        fitting = (
            each for each in self._languages if sources.has_suffix(path, each.SUFFIX)
        )
        return next(fitting, None)

    def _select(self, glob: str, among: list[str], setting: str) -> list[str]:
        """Return the paths that match a glob, and warn if there are none."""
        found = [path for path in among if sources.matches(glob, path)]
        if not found and self._is_folder:
            root = shown(self._package.root)
            self._report.warn(f'{setting} "{glob}" matches nothing in {root}')
        return found

    def _named(self, glob: str, table: str) -> list[str]:
        """Return the files that one item of a module's `sources` names."""
        is_file = self._is_folder and (self._package.root / glob).is_file()
        if is_file and not Path(glob).is_absolute():
            return [Path(glob).as_posix()]
        # A glob matches headers only if it has their suffix.
        suffix = Path(glob).suffix or self._languages[0].SUFFIX
        among = [
            path
            for path in self._kept
            if self._language_of(path) or sources.has_suffix(path, suffix)
        ]
        return self._select(glob, among, f"{table} sources")


def _header_hint(headers: list[str]) -> str:
    if not headers:
        return ""
    present = {Path(each).suffix.lower() for each in headers}
    # Suggest the suffix that is likeliest to have kernels.
    suffix = min(present, key=sources.HEADERS.index)
    return (
        ". To give each header a module, set `headers` under [tool.cudagen] or "
        f'pass --headers, as in headers = ["**/*{suffix}"]'
    )


def _shader_hint(files: list[str]) -> str:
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
    """Make a module's recipe, applying the `files` tables and then its `own` layer."""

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

    # A module's own instances and constants are looked up in its first source only.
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
    """Refuse module names that Windows reserves, or only warn on other systems."""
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
                raise UsageError(
                    f"{shown(path)} leads to no file; repair the link, or exclude it"
                )
        for label in recipe.labels.includes:
            if not label.startswith(INSTALLED):
                folders[recipe.labels.path(label)] = None
    for folder in folders:
        if not folder.is_dir():
            report.warn(f"the include folder {shown(folder.resolve())} does not exist")


def _laid_out(package: Package, recipes: list[Recipe]) -> list[Recipe]:
    """Tell each recipe its submodules, and where a standalone runtime will be."""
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
