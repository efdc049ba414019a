"""How a shader's module holds its code, and annotates its entries."""

from typing import Any

from ..model.module import ModuleModel, Type
from ..output import syntax as literals
from ..output.rendering import Dialect
from ..output.stubs import Annotator
from ..output.syntax import Imports


class _Annotator(Annotator):
    pointer, const_pointer = "Buffer", "ConstBuffer"
    # Results are on the device if any array is, and else are NumPy's.
    forms = ("NumPyArray", "HostBuffer"), ("WgpuArray", ""), ("", "")

    def parameter(self, types: list[Type]) -> str:
        """A buffer may stand for any value; a checker cannot tell an immediate."""
        own = self.union(types)
        is_value = types[0].kind not in ("pointer", "handle")
        return f"{own} | {self._use('Resource')}" if is_value else own

    def _value(self, type_: Type) -> str:
        is_handle = type_.kind == "handle"
        return self._use("Resource") if is_handle else super()._value(type_)


def _code(model: ModuleModel, use: Imports) -> dict[str, Any]:
    return {
        "bytes": use("bytes"),
        "wgsl": literals.multiline(model.code),
        "spirv": literals.blob(model.images[0].data()),
    }


DIALECT = Dialect(
    "wgsl.py.jinja",
    _code,
    "declare_shader",
    _Annotator,
    least_format=3,
    needs_kernels=False,
)
