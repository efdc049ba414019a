"""Finds the lines of source that some emulated instructions were compiled from.

1. PTX that was built with `debug` already has line information.
2. Otherwise the module is built again with `debug`, if its sources and a compiler are
   available. Line information hardly changes the code, so an instruction is found in
   the new PTX by its place in its function.
"""

from collections.abc import Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from .. import emulator
from ..generator.project.inputs import Files
from ..generator.project.labels import Labels, is_tracked
from ..generator.project.recipes import Compiler, Job
from ..generator.report import SILENT, Report, UsageError, shown
from ..runtime.backends.emulated.faults import Found, Line, unknown_line
from ..runtime.modules.module import Module
from ..runtime.schema.targets import Target
from .compile.artifact import CompileError, build_each
from .origin import Origin, origin_of

# The share of a function's opcodes that must match with and without line information.
_LEAST_LIKENESS = 0.8

Places = Sequence[tuple[str, int]]  # labels and lines, as in `emulator.Site.sources`


def lines_of(
    sites: Sequence[emulator.Site | None],
    ran: emulator.Module,
    target: Target,
    module: Module | None,
) -> Found:
    """Find the lines of instructions in `ran`, which is a module's PTX for a target."""
    places: list[Places] = [site.sources if site else () for site in sites]
    origin, obstacle = None, "its sources are not available"
    try:
        origin = _fresh_origin(module) if module and module.generated else None
        if origin and not any(places):
            debug = _with_lines(ran, origin, target)
            places = [_places_in(debug, ran, site) if site else () for site in sites]
            obstacle = "the compiler gave that instruction no line"
    except (UsageError, CompileError, OSError) as error:
        obstacle = str(error).partition("\n")[0].rstrip(".")
    lines = [[_line(*each, origin) for each in _in_own_files(own)] for own in places]
    if lines[0]:
        return Found(lines)
    return Found(lines, unknown_line(sites[0], module, obstacle))


def _fresh_origin(module: Module) -> Origin:
    origin = origin_of(module)
    if origin.is_stale():
        raise UsageError("the source has changed since the module was built")
    return origin


class _WithLines(NamedTuple):
    """A `Buildable` that rebuilds a module for one target, with line information."""

    origin: Origin
    target: Target

    def job(self, report: Report) -> Job[Compiler]:
        job, changes = self.origin.job, {"debug": True, "cubin": False}
        recipe = job.recipe._replace(
            settings=job.recipe.settings.overlaid(changes),
            per_source=tuple(each.overlaid(changes) for each in job.recipe.per_source),
        )
        return job._replace(recipe=recipe, targets=(Target(*self.target),))

    def files(self) -> Files:
        return self.origin.files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return self.origin.expanded(diagnostics, labels)


_built: WeakKeyDictionary[emulator.Module, emulator.Module] = WeakKeyDictionary()


def _with_lines(
    ran: emulator.Module, origin: Origin, target: Target
) -> emulator.Module:
    if ran not in _built:
        (result,) = build_each([_WithLines(origin, target)], Report(SILENT))
        if isinstance(result, CompileError):
            raise result
        _built[ran] = emulator.Module(result.ptx)
    return _built[ran]


def _places_in(
    debug: emulator.Module, ran: emulator.Module, site: emulator.Site
) -> Places:
    """Return the lines of the instruction in `debug` that matches one in `ran`."""
    if not debug.source.defines(site.function):
        return ()
    old, new = (
        each.source.function(site.function).instructions for each in (ran, debug)
    )
    old_opcodes, new_opcodes = ([each.opcode for each in own] for own in (old, new))
    if old_opcodes == new_opcodes:
        return new[site.position].site.sources
    matcher = SequenceMatcher(None, old_opcodes, new_opcodes, autojunk=False)
    if matcher.ratio() >= _LEAST_LIKENESS:
        for start, new_start, length in matcher.get_matching_blocks():
            if start <= site.position < start + length:
                return new[new_start + site.position - start].site.sources
    return ()


def _in_own_files(places: Places) -> Places:
    """Leave out the toolkit's headers, unless nothing else is known."""
    own = [place for place in places if is_tracked(place[0])]
    return list(dict.fromkeys(own)) or places[-1:]


def _line(label: str, number: int, origin: Origin | None) -> Line:
    if not origin:
        return Line(label, number, "")
    path, content = origin.job.labels.path(label), origin.job.recipe.text
    if content is not None and label in origin.job.recipe.sources:
        file = "<string>"
    else:
        file, content = shown(Path(path)), b""
        with suppress(OSError):
            content = path.read_bytes()
    texts = content.splitlines()[number - 1 : number]
    return Line(file, number, b"".join(texts).decode("utf-8-sig", "replace").strip())
