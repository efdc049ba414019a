"""`cudagen doctor`: what this machine has, what would be used, and what is missing."""

import argparse
import os
from collections.abc import Iterator

from ..generator.cuda.installations import (
    USE_NVRTC,
    find_toolkit,
    has_only_nvrtc,
    installations,
    mismatch,
)
from ..generator.cuda.toolkit import Toolkit, version_of
from ..generator.project import packages as project
from ..generator.project import sources
from ..generator.project.settings import Settings
from ..generator.report import UsageError
from ..generator.wgsl.naga import find_naga
from ..runtime import native
from ..runtime.backends.cuda import device, driver
from ..runtime.errors import CudaError
from ..runtime.schema.targets import show_version
from .arguments import add_settings, settings_from


def doctor(words: list[str]) -> int:
    """Print the report. Return 2 if a needed compiler is missing; a GPU is optional."""
    parser = argparse.ArgumentParser(
        prog="cudagen doctor", description="Shows the compilers, driver and GPUs found."
    )
    add_settings(parser)
    settings = project.shared_settings(settings_from(parser.parse_args(words)))
    advice = []
    if settings.compiler == "nvcc" and has_only_nvrtc(settings):
        settings = settings._replace(compiler="nvrtc")
        advice = [f"There is no nvcc. {USE_NVRTC}."]
    try:
        toolkit = find_toolkit(settings)
    except UsageError as error:
        toolkit, advice = None, [f"problem: {error}"]
    sections = {
        "Compilers": [*_compilers(settings, toolkit), *advice],
        "Driver and GPUs": list(_gpus(toolkit)),
        "Launches": [_launch_path()],
    }
    has_naga, sections["WGSL"] = _wgsl(settings)
    for title, lines in sections.items():
        print(title, *(line.replace("\n", "\n    ") for line in lines), sep="\n  ")
    lacks_naga = settings.wgsl and not has_naga
    lacks_toolkit = not toolkit and (not settings.wgsl or _has_cuda_sources(settings))
    return 2 if lacks_naga or lacks_toolkit else 0


def _has_cuda_sources(settings: Settings) -> bool:
    files = sources.find(settings.source) if settings.source else []
    return any(sources.has_suffix(path, ".cu") for path in files)


def _wgsl(settings: Settings) -> tuple[bool, list[str]]:
    """Return whether naga was found, and the lines about it and wgpu's device."""
    try:
        naga = find_naga(settings)
    except UsageError as error:
        return False, [f"{'problem' if settings.wgsl else 'not in use'}: {error}"]
    lines = [f"{naga.identity}: {naga.program}"]
    if settings.wgsl:  # Finding a device is slow, and needs an optional package.
        try:
            from ..runtime.backends.wgpu.devices import default_device

            lines.append(f"runs on {default_device().adapter.summary}")
        except (ImportError, RuntimeError) as error:
            lines += [f"no device: {error}", "Generating needs no device."]
    return True, lines


def _compilers(settings: Settings, chosen: Toolkit | None) -> Iterator[str]:
    for compiler in "nvcc", "nvrtc":
        found = list(installations(compiler, None))
        if settings.cuda_home:
            found += installations(compiler, settings.cuda_home)
        for origin, _, program in {each.program: each for each in found}.values():
            try:
                version = show_version(version_of(compiler, program))
            except UsageError:
                version = "(broken)"
            used = ", would be used" if chosen and chosen.program == program else ""
            yield f"{compiler} {version}: {program} (from {origin}{used})"
    if chosen:
        yield f"host compiler: {chosen.host or 'none is needed'}"
        yield f"targets: {', '.join(map(str, chosen.targets))}"
        if problem := mismatch(chosen.root):
            yield f"problem: {problem}"


def _gpus(toolkit: Toolkit | None) -> Iterator[str]:
    try:
        version = driver.version()
        gpus = [str(device.get(ordinal)) for ordinal in range(device.count())]
    except CudaError as error:
        yield f"none: {error}"
        yield "Generating needs no driver and no GPU."
        return
    yield f"driver for CUDA {show_version(version)}"
    yield from gpus
    if toolkit and toolkit.version > version:
        if toolkit.version[0] == version[0]:
            effect = "can load its cubins but not its PTX"
        else:
            effect = "can load neither its cubins nor its PTX"
        yield (
            f"problem: the driver is older than {toolkit}, and {effect}. Upgrade the "
            f"driver, or generate with --min-driver {show_version(version)}."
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
