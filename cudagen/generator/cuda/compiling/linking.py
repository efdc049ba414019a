"""Links with nvJitLink, which needs neither a GPU nor a host compiler."""

import re
from collections.abc import Sequence

from ...reporting.errors import BuildError
from ..toolchain.toolkit import linker_names, worker_command
from .diagnostics import failure
from .ptxas import Assembled, read_usage
from .relabelling import relabel_file_directives
from .unit import Unit

_DEVICE_RUNTIME_CALL = re.compile(r"^\.extern \.func.*\s(?:__)?cuda[A-Z]", re.MULTILINE)
_MATH_FLAG = re.compile(r"(?<!\S)--?(fmad|ftz|prec-div|prec-sqrt)[= ](true|false)")
_FAST_MATH = re.compile(r"(?<!\S)--?use_fast_math\b")


def calls_device_runtime(ptx: str) -> bool:
    return _DEVICE_RUNTIME_CALL.search(ptx) is not None


async def link_ptx(first: Unit, codes: Sequence[bytes]) -> bytes:
    """One PTX from the LTO-IR of each unit, optimised across them."""
    settings = first.job.recipe.settings
    kind = "fatbin" if settings.compiler == "nvcc" else "ltoir"
    names = [f"unit{index}.{kind}" for index in range(len(codes))]
    for name, code in zip(names, codes, strict=True):
        (first.scratch / name).write_bytes(code)
    options = ["-lto", "-ptx", *_math_options(first), *["-lineinfo"] * settings.debug]
    ptx, _ = await _link(first, [*options, *names])
    return relabel_file_directives(ptx.rstrip(b"\0"), first.job.labels)


def _math_options(unit: Unit) -> list[str]:
    """Code is generated at link time, so the compiler's math flags are needed again."""
    flags = " ".join([*unit.flags(), *unit.module_flags().compiler])
    fast = {"ftz": "true", "prec-div": "false", "prec-sqrt": "false"}
    chosen = fast if _FAST_MATH.search(flags) else {}
    chosen |= dict(_MATH_FLAG.findall(flags))
    return [
        f"-{name.replace('fmad', 'fma')}={int(on == 'true')}"
        for name, on in chosen.items()
    ]


async def link_device_runtime(unit: Unit, ptx: str) -> Assembled:
    """A cubin whose kernels can launch kernels. There is no such PTX."""
    archive = unit.job.compiler.library(
        "cudadevrt", "libcudadevrt.a", "x64/cudadevrt.lib"
    )
    settings = unit.job.recipe.settings
    (unit.scratch / "unit.ptx").write_bytes(ptx.encode())
    options = [f"-Xptxas={flag}" for flag in unit.module_flags().ptxas]
    options += ["-verbose", *["-lineinfo"] * settings.debug]
    try:
        cubin, log = await _link(unit, [*options, "unit.ptx", str(archive)])
    except BuildError as error:
        if "Could not find fatbin" not in str(error):
            raise
        # Some releases of nvJitLink read no archive, but read its one object file.
        data = archive.read_bytes()
        (unit.scratch / "runtime.o").write_bytes(data[data.index(b"\x7fELF") :])
        cubin, log = await _link(unit, [*options, "unit.ptx", "runtime.o"])
    return Assembled(ptx, cubin, read_usage(log))


async def _link(unit: Unit, arguments: list[str]) -> tuple[bytes, str]:
    toolkit = unit.job.compiler
    library = toolkit.library("nvJitLink", *linker_names(toolkit.version))
    worker = [*worker_command("nvjitlink_worker.py"), library, "linked"]
    outcome = await unit.run([*worker, f"-arch=sm_{unit.target}", *arguments])
    if outcome.failed:
        raise failure(unit, re.sub(r"(?m)^(?:ptxas )?info.*\n?", "", outcome.log))
    return (unit.scratch / "linked").read_bytes(), outcome.log
