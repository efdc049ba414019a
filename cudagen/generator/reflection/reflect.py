"""Joins what each target's compile says into one model of the module."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...runtime.ptx import PtxEntry, read_entries
from ...runtime.spelling import canonical
from ..errors import BuildError
from ..model import Constant, Kernel, ModuleModel, Position, Type, Usage, Variable
from ..places import is_tracked
from ..produce import SOURCE_ROOT, Job
from ..toolchain.compile import Compiled
from .comments import comment_above, template_kernels
from .dwarf import UnreadableError
from .signatures import Signatures
from .symbols import kernel_name, unqualified

_NOWHERE = Position("", 0)


def reflect(job: Job, compiled: Sequence[Compiled]) -> ModuleModel:
    joined = _Joined(job)
    for each in compiled:
        joined.add(each)
    plan, kernels = job.plan, joined.kernels()
    return ModuleModel(
        name=plan.name,
        sources=plan.sources,
        submodules=plan.submodules,
        runtime=plan.runtime,
        toolkit=job.toolkit.version,
        images=tuple(each.image for each in compiled),
        functions=tuple(
            sorted(k.entry.symbol for k in kernels if job.targets[0] in k.targets)
        ),
        kernels=kernels,
        variables=joined.variables(),
        definitions=joined.definitions(),
        constants=joined.constants,
        warnings=joined.warnings(kernels),
    )


class _Joined:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._source = f"{SOURCE_ROOT}{job.plan.sources[0]}"
        self._kernels: dict[object, tuple[Position, Kernel]] = {}
        self._variables: dict[Variable, tuple[Position, Variable]] = {}
        self._definitions: dict[Type, None] = {}
        self._untyped: dict[str, dict[str, None]] = defaultdict(dict)
        self._logs: dict[str, None] = {}
        self._lines: dict[str, list[str]] = {}
        self.constants: dict[str, Constant] = {}

    def add(self, compiled: Compiled) -> None:
        target, signatures = compiled.image.target, Signatures(compiled.translations)
        self._logs |= dict.fromkeys(filter(None, compiled.logs))
        asked = defaultdict(list)
        for index, text in enumerate(self._job.plan.settings.instantiate):
            asked[signatures.instance(index)].append(text)
        for entry in read_entries(compiled.image.ptx):
            position, kernel = self._kernel(entry, signatures, asked[entry.symbol])
            same = entry.symbol, entry.params, repr(entry.needs), kernel.params
            position, kernel = self._kernels.get(same, (position, kernel))
            usage = {target: compiled.usage.get(entry.symbol, Usage(0, 0, 0))}
            self._kernels[same] = position, replace(
                kernel, targets={**kernel.targets, **usage}
            )
        constants = self._job.plan.settings.constants
        for position, variable in signatures.variables(compiled.image.ptx):
            # NVRTC also makes a variable of a constexpr.
            if variable.name in constants:
                continue
            position, merged = self._variables.get(variable, (position, variable))
            self._variables[variable] = position, replace(
                merged, targets=(*merged.targets, target)
            )
        self._definitions |= dict.fromkeys(signatures.types.definitions())
        for index, name in enumerate(constants):
            self._add_constant(name, signatures.constant(index), signatures)

    def _kernel(
        self, entry: PtxEntry, signatures: Signatures, asked: list[str]
    ) -> tuple[Position, Kernel]:
        """`asked` are the items of `instantiate` that name it."""
        name = kernel_name(entry.symbol)
        try:
            params, spelled, position = signatures.kernel(entry)
        except UnreadableError as error:
            self._untyped[str(error)][name] = None
            return _NOWHERE, Kernel(entry, name)
        # The source's own typedefs and defaults, which the symbol has resolved.
        spellings = {canonical(name): name}
        for text in spelled, *asked:
            _, bracket, arguments = text.partition("<")
            written = name.partition("<")[0] + bracket + arguments
            if bracket:
                spellings.setdefault(canonical(written), written)
        aliases = tuple(spellings.values())[1:]
        return position, Kernel(entry, name, aliases, params, self._doc(position))

    def _add_constant(
        self, name: str, value: Constant | None, signatures: Signatures
    ) -> None:
        if value is None:
            why = "\n".join(signatures.problems) or "it is no number, bool or string"
            if signatures.problems:  # Its text shows which of them is at fault.
                name = ", ".join(self._job.plan.settings.constants)
            raise BuildError(
                f"{self._source}: error: `constants` lists {name}, but {why}"
            )
        if repr(self.constants.setdefault(name, value)) != repr(value):
            self._warn(
                f"the constant {name} differs by target; Python has the lowest's"
            )

    def _text(self, label: str) -> list[str]:
        if label not in self._lines:
            path = self._job.places.path(label)
            own = is_tracked(label) and path.is_file()
            text = path.read_text(encoding="utf-8-sig", errors="replace") if own else ""
            self._lines[label] = text.split("\n")
        return self._lines[label]

    def _doc(self, position: Position) -> str:
        return comment_above(self._text(position.file), position.line)

    def _order(self, position: Position) -> tuple[bool, Position]:
        """Source order: headers come before the file that includes them."""
        return position.file in self._job.plan.sources, position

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

    def warnings(self, kernels: Sequence[Kernel]) -> tuple[str, ...]:
        for why, names in self._untyped.items():
            listed = ", ".join([*names][:5]) + ", ..." * (len(names) > 5)
            self._warn(f"the arguments of {listed} are checked by size alone, as {why}")
        emitted = {unqualified(kernel.family) for kernel in kernels}
        plan = self._job.plan
        for source, settings in zip(plan.sources, plan.per_source, strict=True):
            templates = template_kernels("\n".join(self._text(source)))
            idle = [name for name in templates if name not in emitted]
            # A variant of a file has chosen its own instances.
            if idle and not settings.instantiate:
                self._warn(
                    f"nothing instantiates the template {', '.join(idle)}. List "
                    f'instances under [tool.cudagen.files."{source}"], as in '
                    f'instantiate = ["{idle[0]}<float>"]'
                )
        if not kernels:
            self._warn("it has no kernels, so it gets no module")
        return tuple(self._logs)
