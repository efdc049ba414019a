"""Words a fault of the emulator for users: the access, its line, and its thread."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ...modules.module import Module, registry
from ...schema.images import Image
from ...types.numbers import Integer
from ...types.signature import Arguments
from .engine import KernelFault, emulator

Code = tuple[Sequence[Image], Image]  # all of a build's images, and the one that ran

_MOST_SCALARS = 8


def kernel_fault(
    fault: "emulator.Fault", arguments: Arguments, code: Code, ran: "emulator.Module"
) -> KernelFault:
    """Return the error for a fault. Finding its lines may build the module again."""
    images, text = code
    # Finding lines takes the generator, which the runtime itself never imports.
    finder: Any = import_module("cudagen.tools.source_lines")
    sites = [culprit.site for culprit in fault.culprits]
    found = finder.lines_of(sites, ran, text.target, _module_with(images))
    rows = [f"{arguments.signature.display_name} {fault.problem}"]
    for culprit, lines in zip(fault.culprits, found.lines, strict=True):
        rows += [f"  {'called from ' * bool(i)}{line}" for i, line in enumerate(lines)]
        thread = f"  thread {culprit.thread} of block {culprit.block}"
        rows.append(f"{thread} {culprit.action}" if len(sites) > 1 else thread)
    if scalars := _integers_of(arguments):
        rows[-1] += f", with {scalars}"
    if found.advice:
        rows.append(f"  {found.advice}")
    first = next(iter(found.lines[0]), None)
    file, number = (first.file, first.number) if first else (None, None)
    return KernelFault("\n".join(rows), fault.kind, file, number)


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
        if isinstance(ctype, Integer) and "@" not in name  # That marks a span's size.
    }
    shown = list(named.items())[:_MOST_SCALARS]
    return ", ".join(f"{name} = {value}" for name, value in shown)
