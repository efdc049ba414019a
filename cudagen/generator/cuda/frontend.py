"""How a CUDA module holds its code."""

from typing import Any

from ...runtime.schema.targets import ptx_version_of, show_version
from ..model.module import ModuleModel
from ..output import syntax as literals
from ..output.rendering import Dialect
from ..output.syntax import Imports

LARGEST_PLAIN_PTX = 256 * 1024


def _code(model: ModuleModel, use: Imports) -> dict[str, Any]:
    """The lowest target's PTX, and every image. Each blob stands once."""
    lowest = model.code
    packed = len(lowest) > LARGEST_PLAIN_PTX
    ptx_name = use.local("_PACKED_PTX") if packed else "PTX"
    blobs, images = {}, []
    for image in model.images:
        name = ptx_name
        if image.content is not lowest:
            name = use.local(f"_{image.kind.upper()}_{image.target}")
            blobs[name] = literals.blob(image.data())
        if image.kind == "cubin":
            options = f"toolkit={show_version(model.toolkit)!r}"
        else:
            options = f"version={show_version(ptx_version_of(image.driver))!r}"
            options += ", packed=True" * (name != "PTX")
        images.append(f"{use(image.kind)}({str(image.target)!r}, {name}, {options})")
    return {
        "ptx_name": ptx_name,
        "ptx": literals.blob(lowest.encode()) if packed else literals.multiline(lowest),
        "blobs": blobs,
        "images": images,
    }


DIALECT = Dialect("cuda.py.jinja", _code, "declare_module")
