"""`cudagen doctor`: what this machine has, what would be used, and what is missing."""

import argparse
import os
from collections.abc import Iterator

from ..generator import project
from ..generator.errors import UsageError
from ..generator.settings import Settings
from ..generator.toolchain.finding import find_toolkit, installations
from ..generator.toolchain.toolkit import Toolkit, version_of
from ..runtime import device, driver, native
from ..runtime.errors import CudaError
from ..runtime.targets import show_version
from .arguments import add_settings, settings_from


def doctor(words: list[str]) -> int:
    """Exits 2 if the settings could not be built here. Having no GPU is no fault."""
    parser = argparse.ArgumentParser(
        prog="cudagen doctor", description="Shows the compilers, driver and GPUs found."
    )
    add_settings(parser)
    settings = project.shared_settings(settings_from(parser.parse_args(words)))
    try:
        toolkit, verdict = find_toolkit(settings), []
    except UsageError as error:
        toolkit, verdict = None, [f"problem: {error}"]
    sections = {
        "Compilers": [*_compilers(settings, toolkit), *verdict],
        "Driver and GPUs": list(_gpus(toolkit)),
        "Launches": [_launch_path()],
    }
    for title, lines in sections.items():
        print(title, *(line.replace("\n", "\n    ") for line in lines), sep="\n  ")
    return 0 if toolkit else 2


def _compilers(settings: Settings, chosen: Toolkit | None) -> Iterator[str]:
    for compiler in "nvcc", "nvrtc":
        named = (
            installations(compiler, settings.cuda_home) if settings.cuda_home else ()
        )
        found = {
            each.program: each for each in (*installations(compiler, None), *named)
        }
        for origin, _, program in found.values():
            try:
                version = show_version(version_of(compiler, program))
            except UsageError:
                version = "(broken)"
            used = ", would be used" if chosen and chosen.program == program else ""
            yield f"{compiler} {version}: {program} (from {origin}{used})"
    if chosen:
        yield f"host compiler: {chosen.host or 'none is needed'}"
        yield f"targets: {', '.join(map(str, chosen.capabilities))}"


def _gpus(toolkit: Toolkit | None) -> Iterator[str]:
    try:
        version = driver.version()
        gpus = [str(device.get(ordinal)) for ordinal in range(device.count())]
    except CudaError as error:
        yield f"none: {error}"
        yield "Generating needs neither."
        return
    yield f"driver for CUDA {show_version(version)}"
    yield from gpus
    if toolkit and toolkit.version > version:
        cubins = (
            "its cubins, but not"
            if toolkit.version[0] == version[0]
            else "neither its cubins nor"
        )
        yield (
            f"problem: the driver is older than {toolkit}, and loads {cubins} its PTX. "
            f"Upgrade it, or generate with --min-driver {show_version(version)}."
        )


def _launch_path() -> str:
    if native.extension:
        return "native: the C extension is in use"
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return "Python: CUDAGEN_PURE_PYTHON is set"
    return (
        "Python: the C extension is not built. Results are the same; for cheaper "
        "launches, reinstall cudagen with a C compiler and Python's headers present."
    )
