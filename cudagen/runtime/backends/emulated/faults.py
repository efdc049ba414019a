"""Turns an emulator's fault into a message: the access, its line, and its thread."""

import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import zip_longest
from typing import NamedTuple

from ...modules.module import Module, registry
from ...schema.images import Image
from ...types.numbers import Integer
from ...types.signature import Arguments
from .engine import KernelFault, emulator

Code = tuple[Sequence[Image], Image]  # (all of a build's images, the one that ran)

_MOST_SCALARS = 8


class Line(NamedTuple):
    """One line of a source."""

    file: str
    number: int
    text: str  # empty if the file is missing

    def __str__(self) -> str:
        return f"{self.file}:{self.number}:  {self.text}".rstrip(": ")


class Found(NamedTuple):
    """The source lines of some instructions."""

    # One list for each instruction: its line in the user's files, and then the line of
    # each call that it was inlined into.
    lines: list[list[Line]]
    advice: str = ""  # how to get the lines, if they are unknown


def kernel_fault(
    fault: "emulator.Fault", arguments: Arguments, code: Code, ran: "emulator.Module"
) -> KernelFault:
    """Return the error for a fault. Finding its lines may build the module again."""
    sites = [culprit.site for culprit in fault.culprits]
    found = _lines_of(sites, code, ran)
    rows = [f"{arguments.signature.display_name} {fault.problem}"]
    rows += rows_of(fault.culprits, found, _integers_of(arguments))
    first = next(iter(found.lines[0]), None)
    file, number = (first.file, first.number) if first else (None, None)
    return KernelFault("\n".join(rows), fault.kind, file, number)


def rows_of(
    culprits: Sequence["emulator.Culprit"], found: Found, scalars: str = ""
) -> list[str]:
    """Return the rows of a message that give each source line and its thread."""
    rows = []
    for culprit, lines in zip_longest(culprits, found.lines):
        rows += [f"  {'called from ' * bool(i)}{line}" for i, line in enumerate(lines)]
        if culprit:
            thread = f"  thread {culprit.thread} of block {culprit.block}"
            rows.append(f"{thread} {culprit.action}" if culprits[1:] else thread)
    if scalars:
        rows[-1] += f", with {scalars}"
    return [*rows, f"  {found.advice}"] if found.advice else rows


def _lines_of(
    sites: Sequence["emulator.Site | None"], code: Code, ran: "emulator.Module"
) -> Found:
    images, text = code
    module = _module_with(images)
    if not getattr(sys, "frozen", False):
        # Finding lines takes the generator, which the runtime itself never imports.
        finder = import_module("cudagen.tools.source_lines")
        found: Found = finder.lines_of(sites, ran, text.target, module)
        return found
    # A frozen program has no generator, and so knows only the lines that its PTX has.
    places = [site.sources if site else () for site in sites]
    lines = [[Line(file, number, "") for file, number in own] for own in places]
    if lines[0]:
        return Found(lines)
    obstacle = "a frozen program cannot compile"
    return Found(lines, unknown_line(sites[0], module, obstacle))


def unknown_line(
    site: "emulator.Site | None", module: Module | None, obstacle: str
) -> str:
    """Say why (`obstacle`) a fault's source line is unknown, and how to get it."""
    ptx_line = f"It is line {site.line} of the PTX. " if site else ""
    if module and not module.generated:
        return f"{ptx_line}Compile with -lineinfo to see the source's line"
    return (
        f"{ptx_line}The source's line is unknown, as {obstacle}. To see it, generate"
        " with --debug"
    )


def _module_with(images: Sequence[Image]) -> Module | None:
    modules = *registry.values(), *registry.unlisted.values()
    return next(
        (m for m in modules if m.installed and m.build().images is images), None
    )


def _integers_of(arguments: Arguments) -> str:
    """List the kernel's integer arguments, since sizes are among them."""
    data = arguments.packed()
    named = {
        name: ctype.decode(data[offset : offset + ctype.size])
        for name, ctype, offset in arguments.signature.fields
        # Skip the sizes inside a span or mdspan, whose made-up names have an `@`.
        if isinstance(ctype, Integer) and "@" not in name
    }
    shown = list(named.items())[:_MOST_SCALARS]
    return ", ".join(f"{name} = {value}" for name, value in shown)
