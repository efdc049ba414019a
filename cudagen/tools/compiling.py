"""Re-exports what `cudagen.compile` makes, at the paths that pickles name.

Pickles of format 2 name modules that no longer exist, such as `compiling.modules`.
Python imports this file on its way to such a module, and this file supplies them all.
"""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..generator.project.inputs import Inputs
from ..runtime.frozen import add_former_module
from ..runtime.schema.images import Image
from ..runtime.schema.targets import Target
from .compile.artifact import Artifact, Export
from .compile.module import CompiledSource, module_for, restore_kernel, restore_module
from .compile.namespace import Template, restore_template, restore_value
from .compile.request import Request

__all__ = ["restore_kernel", "restore_module", "restore_template", "restore_value"]


class _Offer(NamedTuple):
    """An `Export`, as pickles of format 2 store it."""

    kind: str
    name: str
    python_names: Sequence[str]
    doc: str
    value: Any  # a constant's value, or an enum's enumerators
    is_listed: bool
    cpp_name: str

    def migrated(self) -> Export:
        export = Export(**self._asdict())
        if self.kind in ("enum", "struct"):
            return export._replace(value=None, enumerators=self.value)
        return export


class _Built(NamedTuple):
    """An `Artifact`, as pickles of format 2 store it."""

    identity: str
    description: str
    images: tuple[Image, ...]
    ptx: str
    functions: tuple[str, ...]
    exports: Any
    inputs: Inputs
    warnings: str
    tuned_digest: str | None

    def migrated(self) -> Artifact:
        exports = tuple(map(_Offer.migrated, self.exports))
        return Artifact(**self._replace(exports=exports)._asdict(), folders={})


def _module_for(request: Request, built: _Built) -> CompiledSource:
    return module_for(request, built.migrated())


def _kernel(compiled: CompiledSource, key: tuple[str, str], name: str) -> object:
    return restore_kernel(compiled.public, key, name)


def _template(compiled: CompiledSource, name: str) -> Template:
    return restore_template(compiled.public, name)


add_former_module(f"{__name__}.modules", module_for=_module_for, _kernel=_kernel)
add_former_module(f"{__name__}.built", Built=_Built, Offer=_Offer)
add_former_module(
    f"{__name__}.namespaces",
    Template=SimpleNamespace(_of=_template),
    _instantiate=restore_value,
)
# Format 2 stores fields by position, for the classes below and for `Settings` and
# `Folder`. So a new field of any of them must come last, and have a default.
add_former_module(f"{__name__}.requests", Request=Request)
add_former_module("cudagen.generator.project.fingerprints", Inputs=Inputs)
add_former_module("cudagen.runtime.description.images", Image=Image)
add_former_module("cudagen.runtime.description.targets", Target=Target)
