"""Takes a CUDA module from its sources to a model, and from that to Python text."""

from pathlib import Path

from ...runtime.schema.targets import ptx_version_of, show_version
from ..contracts.tags import ANY_TAG
from ..model.description import Described
from ..model.module import ModuleModel
from ..output import syntax
from ..output.rendering import Dialect, module_text
from ..output.syntax import Imports
from ..project.inputs import Files
from ..project.recipes import Compilation
from ..system.runner import Runner
from .reflection import reflect
from .reuse import compiled_or_reused, dependencies
from .toolkit import CudaJob

# PTX up to this many characters is written as readable text, and is compressed beyond.
LARGEST_PLAIN_PTX = 256 * 1024


async def compile_module(
    job: CudaJob, runner: Runner, scratch: Path, files: Files
) -> Compilation:
    """Compile a module for every target, read its signatures, and add its contracts."""
    async with compiled_or_reused(job, runner, scratch, files) as compiled:
        model, texts = reflect(job, compiled)
        if job.recipe.settings.contracts or any(map(ANY_TAG.search, texts.values())):
            from .contracts import attach  # A file with no contract needs none of this.

            model = await attach(job, model, compiled, texts, runner, scratch)
    return Compilation(model, *dependencies(compiled))


def render_module(described: Described) -> str:
    """Return a module's unformatted text, or "" if its source has no kernels."""
    if not described.model.kernels:
        return ""
    return module_text(described, Dialect("cuda.py.jinja", _code, "declare_module"))


def _code(model: ModuleModel, use: Imports) -> dict[str, object]:
    """Return the template's values for `PTX` and for each image.

    The lowest target's PTX is usually an image too, and is written only once.
    """
    lowest = model.code
    packed = len(lowest) > LARGEST_PLAIN_PTX
    ptx_name = use.local("_PACKED_PTX") if packed else "PTX"
    blobs, images = {}, []
    for image in model.images:
        name = ptx_name
        if image.content is not lowest:
            name = use.local(f"_{image.kind.upper()}_{image.target}")
            blobs[name] = syntax.blob(image.data())
        if image.kind == "cubin":
            options = f"toolkit={show_version(model.toolkit)!r}"
        else:
            options = f"version={show_version(ptx_version_of(image.driver))!r}"
            if name != "PTX":
                options += ", packed=True"
        images.append(f"{use(image.kind)}({str(image.target)!r}, {name}, {options})")
    return {
        "ptx_name": ptx_name,
        "ptx": syntax.blob(lowest.encode()) if packed else syntax.multiline(lowest),
        "blobs": blobs,
        "images": images,
    }
