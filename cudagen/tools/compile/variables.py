"""Reads a module's variables, and carries them over to its next build."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...runtime.backends.protocol import Device
from ...runtime.config import ANYWHERE
from ...runtime.modules.build import Build
from ...runtime.modules.module import Module
from ...runtime.schema.description import VariableInfo


def variables_on(module: Module, ordinal: int) -> dict[str, bytes]:
    """Return the bytes of a module's variables on one GPU, by name."""
    build = module.build()
    # A standalone package loads its code through its own runtime's device objects.
    device = build.backend.place((), ANYWHERE._replace(device=ordinal))
    return {each.name: _read(build, device, each) for each in _portable(build, device)}


@contextmanager
def variables_kept(module: Module) -> Iterator[None]:
    """Copy the variables' values to any build that is installed within this block."""
    old = module.build()
    saved = {
        device: {
            _identity(old, each): _read(old, device, each)
            for each in _portable(old, device)
        }
        for device in old.devices
    }
    yield
    new, name = module.build(), module.display_name
    for device, values in saved.items():
        for variable in _portable(new, device) if values else ():
            if (data := values.get(_identity(new, variable))) is not None:
                new.load(device, name).write(variable, data, name)


def _portable(build: Build, device: Device) -> list[VariableInfo]:
    """Return the variables whose bytes would mean the same in another image.

    That leaves out constants. It also leaves out pointers, which may point into the
    old image.
    """
    program = build.load(device, build.display_name)
    return [
        variable
        for variable in build.description.variables
        if not (variable.const or build.types[variable.type].holds_pointers)
        and program.holds(variable.targets)
    ]


def _read(build: Build, device: Device, variable: VariableInfo) -> bytes:
    name, size = build.display_name, build.types[variable.type].size
    return build.load(device, name).read(variable, size, name)


def _identity(build: Build, variable: VariableInfo) -> tuple[object, ...]:
    return variable.symbol, build.types[variable.type].identity
