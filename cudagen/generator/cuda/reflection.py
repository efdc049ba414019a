"""Merges what each target's compile reveals into one model of the module."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from ...runtime.schema.description import Usage
from ...runtime.schema.instance_names import canonical
from ...runtime.schema.ptx import PtxEntry, PtxParam, read_entries
from ..model.identifiers import ascii_name
from ..model.module import (
    NOWHERE,
    Constant,
    Fields,
    Kernel,
    ModuleModel,
    Position,
    Type,
    Variable,
)
from ..model.naming import is_incidental
from ..project.inputs import Files
from ..project.labels import is_tracked
from ..project.settings import name_and_expression
from ..report import SOURCE_ROOT, BuildError
from .assembly import Compiled
from .dwarf import TooDeepError, UnreadableError
from .signatures import Signatures, read_constants
from .syntax import comment_above, example_instances, kernel_name, unqualified
from .toolkit import CudaJob

_WORD = re.compile(r"[\w\x80-\U0010ffff]+")


def reflect(
    job: CudaJob, compiled: Sequence[Compiled]
) -> tuple[ModuleModel, dict[str, str]]:
    """Return a module's model, and the text of each of the user's files by label."""
    merger = _Merger(job)
    try:
        for each in compiled:
            merger.add(each)
    except TooDeepError as error:
        source = f"{SOURCE_ROOT}{job.recipe.sources[0]}"
        raise BuildError(f"{source}: error: {error}") from None
    recipe, kernels = job.recipe, merger.kernels()
    texts = merger.texts()
    idle = _without_instance(texts.values(), kernels) if recipe.is_open else ()
    model = ModuleModel(
        name=recipe.name,
        sources=recipe.sources,
        submodules=recipe.submodules,
        runtime=recipe.runtime,
        toolkit=job.compiler.version,
        images=tuple(image for each in compiled for image in each.images),
        code=compiled[0].ptx,
        code_names=("PTX",),
        functions=tuple(
            sorted(k.symbol for k in kernels if str(job.targets[0]) in k.usage)
        ),
        kernels=kernels,
        variables=merger.variables(),
        definitions=merger.definitions(),
        constants=merger.constants,
        warnings=merger.warnings(kernels, idle),
        escapes_names=True,
        idle_templates=idle,
    )
    return _with_source_names(model, texts.values()), texts


def _without_instance(
    texts: Iterable[str], kernels: Sequence[Kernel]
) -> tuple[str, ...]:
    """Return the template kernels in `texts` that have no instance."""
    examples = (each for text in texts for each in example_instances(text).values())
    names = {example.partition("<")[0] for example in examples}
    return tuple(sorted(names - {kernel.family for kernel in kernels}))


class _Merger:
    """Collects a module's kernels, variables and types, one target at a time.

    A kernel that is the same for several targets is listed once. One whose signature
    differs is listed once for each signature.
    """

    def __init__(self, job: CudaJob) -> None:
        self._job = job
        self._source = f"{SOURCE_ROOT}{job.recipe.sources[0]}"
        self._kernels: dict[object, tuple[Position, Kernel]] = {}
        self._variables: dict[Variable, tuple[Position, Variable]] = {}
        self._definitions: dict[Type, None] = {}
        # The kernels whose signatures could not be read, by the reason.
        self._untyped: dict[str, dict[str, None]] = defaultdict(dict)
        self._logs: dict[str, None] = {}
        self._lines: dict[str, list[str]] = {}
        self._read: dict[str, set[str]] = defaultdict(set)  # by source
        self.constants: dict[str, Constant] = {}

    def add(self, compiled: Compiled) -> None:
        target, signatures = str(compiled.target), Signatures(compiled.translations)
        self._logs |= dict.fromkeys(filter(None, compiled.logs))
        sources = self._job.recipe.sources
        for source, translation in zip(sources, compiled.translations, strict=True):
            self._read[source].update(filter(is_tracked, translation.read))
        asked = defaultdict(list)
        for index, text in enumerate(self._job.recipe.settings.instantiate):
            asked[signatures.instance(index)].append(text)
        for entry in read_entries(compiled.ptx):
            here, kernel = self._kernel(entry, signatures, asked[entry.symbol])
            same = entry, kernel.params
            position, kernel = self._kernels.get(same, (here, kernel))
            usage = {target: compiled.usage.get(entry.symbol, Usage())}
            positions = {**kernel.positions, target: here}
            kernel = replace(
                kernel, usage={**kernel.usage, **usage}, positions=positions
            )
            self._kernels[same] = position, kernel
        items = self._job.recipe.settings.constants
        expressions = [name_and_expression(item)[1] for item in items]
        for position, variable in signatures.variables(compiled.ptx):
            # NVRTC also emits a constexpr as a variable. Keep it only as a constant.
            if variable.name in expressions:
                continue
            position, merged = self._variables.get(variable, (position, variable))
            merged = replace(merged, targets=(*merged.targets, target))
            self._variables[variable] = position, merged
        self._definitions |= dict.fromkeys(signatures.types.definitions())
        for name, value in read_constants(items, signatures, self._source).items():
            if repr(self.constants.setdefault(name, value)) != repr(value):
                self._warn(
                    f"the constant {name} differs by target; Python has the lowest "
                    "target's value"
                )

    def _kernel(
        self, entry: PtxEntry, signatures: Signatures, asked: list[str]
    ) -> tuple[Position, Kernel]:
        """Read one kernel. `asked` are the items of `instantiate` that name it."""
        name = kernel_name(entry.symbol)
        try:
            params, spelled, position = signatures.kernel(entry)
        except UnreadableError as error:
            sized = tuple(("", _sized(each), each.offset) for each in entry.params)
            kernel = Kernel(name, entry.symbol, sized, entry.needs)
            if asked or not is_incidental(kernel):
                self._untyped[str(error)][name] = None
            return NOWHERE, kernel
        # In the symbol, typedefs and default arguments are resolved. So keep the
        # source's spellings too.
        spellings = {canonical(name): name}
        for text in spelled, *asked:
            _, bracket, arguments = text.partition("<")
            written = name.partition("<")[0] + bracket + arguments
            if bracket:
                spellings.setdefault(canonical(written), written)
        aliases = tuple(spellings.values())[1:]
        kernel = Kernel(
            name, entry.symbol, params, entry.needs, aliases, self._doc(position)
        )
        listed = (
            self._job.recipe.settings.instantiate.index(asked[0]) if asked else None
        )
        return position, replace(kernel, position=position, listed=listed)

    def _text(self, label: str) -> list[str]:
        if label not in self._lines:
            path = self._job.labels.path(label)
            own = is_tracked(label) and path.is_file()
            text = path.read_text(encoding="utf-8-sig", errors="replace") if own else ""
            self._lines[label] = text.split("\n")
        return self._lines[label]

    def texts(self) -> dict[str, str]:
        labels = sorted(set().union(*self._read.values()))
        return {label: "\n".join(self._text(label)) for label in labels}

    def _doc(self, position: Position) -> str:
        return comment_above(self._text(position.file), position.line)

    def _order(self, position: Position) -> tuple[bool, Position]:
        """Return a sort key for source order, in which headers come first."""
        return position.file in self._job.recipe.sources, position

    def kernels(self) -> tuple[Kernel, ...]:
        ordered = sorted(self._kernels.values(), key=lambda pair: self._order(pair[0]))
        return tuple(kernel for _, kernel in ordered)

    def variables(self) -> tuple[Variable, ...]:
        ordered = sorted(
            self._variables.values(), key=lambda pair: self._order(pair[0])
        )
        return tuple(variable for _, variable in ordered)

    def definitions(self) -> dict[Type, str]:
        placed = [(t.origin.position, t) for t in self._definitions if t.origin]
        placed.sort(key=lambda pair: self._order(pair[0]))
        return {type_: self._doc(position) for position, type_ in placed}

    def _warn(self, text: str) -> None:
        self._logs[f"{self._source}: warning: {text}"] = None

    def warnings(
        self, kernels: Sequence[Kernel], offered: Sequence[str]
    ) -> tuple[str, ...]:
        """Return all warnings. `offered` are templates to instantiate later."""
        for why, names in self._untyped.items():
            listed = _listed(names)
            self._warn(f"the arguments of {listed} are checked by size alone, as {why}")
        emitted = {unqualified(kernel.family) for kernel in kernels}
        recipe = self._job.recipe
        for source, settings in zip(recipe.sources, recipe.per_source, strict=True):
            # An author who lists any instances has left the others out on purpose.
            has_chosen = settings.instantiate or recipe.is_open
            idle = {} if has_chosen else self._idle_templates(source, emitted)
            if idle:
                self._warn(
                    f"nothing instantiates the template {_listed(idle)}. List "
                    f'instances under [tool.cudagen.files."{source}"], as in '
                    f'instantiate = ["{next(iter(idle.values()))}"]'
                )
        if not (kernels or offered):
            consequence = "" if recipe.is_open else ", so it gets no module"
            self._warn(f"it has no kernels{consequence}")
        return tuple(self._logs)

    def _idle_templates(self, source: str, emitted: set[str]) -> dict[str, str]:
        """Return an example for each template that the user likely forgot to list.

        These are the uninstantiated templates of the source, and of each header that it
        includes but takes no kernel from. Headers of headers count only if there is no
        kernel at all, since a library has many templates that nobody wants.
        """
        headers = self._read[source] - {source}
        if emitted:
            headers &= {
                label for _, label in Files().includes(source, self._job.labels)
            }
        idle: dict[str, str] = {}
        for label in source, *sorted(headers):
            found = example_instances("\n".join(self._text(label)))
            if label == source or emitted.isdisjoint(found):
                idle |= {name: found[name] for name in found if name not in emitted}
        return idle


def _sized(param: PtxParam) -> Type:
    """Return the type of a parameter of which only the PTX size is known."""
    kind, ptx = param.type[:2]
    return Type(kind, param.spelling, param.size, param.align, ptx)


def _listed(names: Collection[str]) -> str:
    return ", ".join([*names][:5]) + (", ..." if len(names) > 5 else "")


def _with_source_names(model: ModuleModel, texts: Iterable[str]) -> ModuleModel:
    """Restore the non-ASCII letters that nvcc escapes, as it does in `_u03b1`.

    An ordinary name such as `acc_u8f32` looks like an escape too, so only words that
    the sources really contain are restored.
    """
    words = (w for text in texts if not text.isascii() for w in _WORD.findall(text))
    written = {ascii_name(word): word for word in words if not word.isascii()}
    if not written:
        return model

    def restore(text: str) -> str:
        return _WORD.sub(lambda word: written.get(word[0], word[0]), text)

    def members(each: Fields) -> Fields:
        return tuple((restore(name), restored(t), at) for name, t, at in each)

    @cache
    def restored(t: Type) -> Type:
        return replace(
            t,
            spelled=restore(t.spelled),
            origin=t.origin and t.origin._replace(tag=restore(t.origin.tag)),
            element=t.element and restored(t.element),
            like=t.like and restored(t.like),
            fields=members(t.fields),
            enumerators=tuple((restore(n), value) for n, value in t.enumerators),
        )

    return replace(
        model,
        kernels=tuple(replace(k, params=members(k.params)) for k in model.kernels),
        variables=tuple(replace(v, type=restored(v.type)) for v in model.variables),
        definitions={restored(t): doc for t, doc in model.definitions.items()},
    )
