"""Takes a shader from its source to a model, and from that to Python text."""

from pathlib import Path

from ..model.description import Described
from ..model.module import ModuleModel, Type
from ..output import syntax
from ..output.rendering import Dialect, module_text
from ..output.stubs import Annotator
from ..output.syntax import Imports
from ..project.inputs import Search
from ..project.recipes import Compilation, Job
from ..system.runner import Runner
from .contracts import attach
from .naga import Naga
from .reflection import reflect
from .shader import Shader


async def compile_module(job: Job[Naga], runner: Runner, scratch: Path) -> Compilation:
    """Compile a shader, read its entry points, and add their contracts."""
    shader = Shader(job, runner, scratch)
    await shader.compile()
    model = await attach(job, reflect(job, shader), shader)
    # WGSL has no includes.
    return Compilation(model, frozenset([shader.label]), Search())


def render_module(described: Described) -> str:
    """Return a shader module's unformatted text, even if it has no compute entry."""
    dialect = Dialect("wgsl.py.jinja", _code, "declare_shader", _Annotator)
    return module_text(described, dialect)


class _Annotator(Annotator):
    pointer, const_pointer = "Buffer", "ConstBuffer"
    # Results are device arrays if any argument is one, and NumPy arrays otherwise.
    forms = ("NumPyArray", "HostBuffer"), ("WgpuArray", ""), ("", "")

    def parameter(self, types: list[Type]) -> str:
        """Annotate a parameter. Any value may also be passed as a wgpu buffer."""
        own = self.union(types)
        is_value = types[0].kind not in ("pointer", "handle")
        return f"{own} | {self._use('Resource')}" if is_value else own

    def _value(self, type_: Type) -> str:
        is_handle = type_.kind == "handle"
        return self._use("Resource") if is_handle else super()._value(type_)


def _code(model: ModuleModel, use: Imports) -> dict[str, object]:
    return {
        "bytes": use("bytes"),
        "wgsl": syntax.multiline(model.code),
        "spirv": syntax.blob(model.images[0].data()),
    }
