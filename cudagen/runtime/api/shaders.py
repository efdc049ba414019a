"""What a shader's generated module calls as it is imported.

wgpu and NumPy are optional, and so are imported only when a shader first runs.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Generic, Protocol

from ..arrays.array import Array
from ..backends.protocol import Backend
from ..backends.wgpu.types import ShaderTypes
from ..modules.build import Build, Key, Language
from ..modules.module import Module
from ..schema import formats
from ..schema.images import portable, unpack
from .base import Call
from .declarations import Declaring, Namespace, module_of, submodule
from .entry import Entry

if TYPE_CHECKING:
    from .typed_functions import Function, Own

    # These classes belong in `typed_functions.py`, but there they would make
    # PyInstaller bundle wgpu with every program.
    class FunctionEntry(Entry[Call], Generic[Call, Own]):
        @property
        def __call__(self) -> Own:
            raise NotImplementedError

    class DeclaresEntry(Protocol[Own]):
        def __call__(self, stub: Call, /) -> FunctionEntry[Call, Own]: ...


def _backend() -> Backend:
    from ..backends.wgpu.backend import WGPU

    return WGPU


def _describe(value: object) -> Array | None:
    from ..backends.wgpu.arrays import describe_array

    return describe_array(value)


WGSL = Language(
    lambda description, classes: ShaderTypes(description.types, classes, _describe),
    _backend,
)


def declare_shader(
    namespace: Namespace, name: str, *, format: int, **later: object
) -> "ShaderDeclarations":
    """Start a shader's module. `name` is its name within its package."""
    return ShaderDeclarations(module_of(namespace, name, format), _make_entry)


def _make_entry(module: Module, key: Key, name: str) -> object:
    if key[0] != "composite":
        return Entry(module, key, name)
    from .composite import ShaderComposite  # Few modules have a function of steps.

    return ShaderComposite(module, key, name)


class ShaderDeclarations(Declaring):
    """Declares the entries and the code of a shader's module."""

    unpack = staticmethod(unpack)

    def kernel(self, name: str) -> Callable[[Call], Entry[Call]]:
        """Return a decorator that replaces an entry's stub with the entry."""
        return partial(self._declare, ("name", name))

    def function(self, name: str, signature: "Function") -> "DeclaresEntry[Function]":
        """Like `kernel`, for one with a contract. `signature` is for type checkers."""
        return partial(self._declare, ("name", name))

    def define(self, functions: tuple[str, ...], description: str, wgsl: str) -> None:
        """Give the module its build."""
        module, namespace = self.module, self.module.namespace
        namespace["__getattr__"] = partial(submodule, namespace)
        module.symbols, images = functions, [portable("wgsl", wgsl)]
        module.install(
            Build(
                module.display_name,
                WGSL,
                images,
                lambda _: formats.read(description),
                namespace,
            )
        )
