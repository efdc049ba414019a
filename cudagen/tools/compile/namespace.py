"""The module object that `compile` returns, and the attributes that it is given."""

from __future__ import annotations

from enum import IntEnum
from types import ModuleType, new_class
from typing import Any, NoReturn, cast

from ...runtime.api.declarations import Declarations
from ...runtime.api.kernel import Kernel
from ...runtime.api.structs import Struct
from ...runtime.frozen import frozen
from ...runtime.modules.module import Module
from .artifact import Artifact, Export


class CompiledModule(ModuleType):
    """A module that `cudagen.compile` made.

    Like a generated module, it has an attribute for each kernel, family, struct, enum,
    variable and constant of its source. Unlike one, it cannot be imported, so a pickle
    of it, or of one of its kernels, holds the compiled code. Later releases of cudagen
    can open it.

    Attributes:
        PTX: The PTX of the lowest target.
        FUNCTIONS: The sorted symbols of its kernels.

    Example:
        ```python
        ops = cudagen.compile('extern "C" __global__ void one(float* y) { *y = 1; }')
        ops.one[1, 1](torch.empty(1, device="cuda"))
        assert ops.FUNCTIONS == ("one",)
        ```
    """

    PTX: str
    FUNCTIONS: tuple[str, ...]
    __cudagen_module__: Module

    def __repr__(self) -> str:
        return f"<compiled module of {', '.join(self.__all__) or 'nothing'}>"

    def __reduce__(self) -> tuple[object, ...]:
        return tuple(self.__cudagen_module__.compiled.pickled_module())


class Template:
    """A template kernel of a compiled module, of which no instance was listed.

    It takes the place of a `Family`. Only the instances that `of` builds can be
    launched.

    Example:
        ```python
        ops = cudagen.compile("template <class T> __global__ void k(T* y) { *y = 0; }")
        ops.k.of("float")[1, 1](torch.empty(1, device="cuda"))
        ```
    """

    members = ()
    __iter__ = None  # Otherwise Python would iterate by calling __getitem__.

    def __init__(self, module: Module, name: str) -> None:
        self.name, self._module = name, module

    def of(self, *arguments: str | int) -> Kernel[Any]:
        """Return the instance with these template arguments, building it if need be.

        Args:
            *arguments: Numbers, members of the module's enums, or types as C++ spells
                them, such as `"unsigned int"`.

        Returns:
            The kernel. Asking again, in any spelling, gives the same object.

        Raises:
            CompileError: The instance does not build.

        Example:
            ```python
            fill = ops.fill.of("float", 4)
            ```
        """
        kernel: Kernel[Any] = self._module.compiled.instance(self.name, arguments)
        return kernel

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"{self._module.display_name}.{self.name} is a template with no instance."
            " Build one with .of(...) and its template arguments, or list some under"
            " `instantiate`"
        )

    __getitem__ = configure = forall = explain = pack = __call__

    def __repr__(self) -> str:
        return f"<family {self._module.display_name}.{self.name} of 0>"

    def __reduce__(self) -> tuple[object, ...]:
        return restore_template, (self._module.compiled.public, self.name)


def fill(public: CompiledModule, module: Module, artifact: Artifact) -> None:
    """Install a build in a module, and add an attribute for each of its exports.

    Objects from an earlier build stay, because the program may hold them. Only a
    `Template` is replaced, once it has an instance.
    """
    namespace = module.namespace = vars(public)
    declarations = Declarations(module)
    for export in artifact.exports:
        if not export.python_names:
            continue
        present = namespace.get(export.python_names[0])
        if present is None or isinstance(present, Template):
            made = _make_object(public, declarations, export)
            namespace |= dict.fromkeys(export.python_names, made)
    listed = (export for export in artifact.exports if export.is_listed)
    namespace |= {
        "__cudagen_module__": module,
        "__all__": sorted({name for export in listed for name in export.python_names}),
        "FUNCTIONS": artifact.functions,
        "PTX": artifact.ptx,
    }
    declarations.define(artifact.functions, artifact.description, *artifact.images)


def adopt_classes(
    public: CompiledModule, other: CompiledModule, artifact: Artifact
) -> None:
    """Add each struct and enum of `other`'s artifact, if its name is free."""
    for export in artifact.exports:
        if export.kind in ("enum", "struct"):
            for name in export.python_names:
                vars(public).setdefault(name, getattr(other, name))


def _make_object(
    public: CompiledModule, declarations: Declarations, export: Export
) -> object:
    module = declarations.module
    match export.kind:
        case "constant":
            return export.value
        case "variable":
            return declarations.variable(export.name)
        case "template":
            return Template(module, export.name)
        case "enum" | "struct":
            return _make_class(public, module, export)
        case _:
            module.docs[export.name] = export.doc
            found_by = "name" if export.kind == "kernel" else export.kind
            return module.kernel((found_by, export.name), export.name)


def _make_class(public: CompiledModule, module: Module, export: Export) -> object:
    """Make a struct's or enum's class, whose values pickle together with the module."""

    def reduce(value: IntEnum | Struct, protocol: int) -> object:
        if isinstance(value, IntEnum):
            return restore_value, (public, export.name, [value.value], {})
        if type(value) is not class_:  # A user's subclass can be pickled by name.
            return value.__reduce__()
        return restore_value, (public, export.name, [], vars(value))

    class_: Any
    if export.kind == "enum":
        class_ = cast(Any, IntEnum)(export.name, export.enumerators)
        class_.__cudagen_enum__ = export.cpp_name  # for `family.of(member)`
    else:
        class_ = new_class(export.name, (Struct,), {"module": module})
    class_.__module__, class_.__doc__ = public.__name__, export.doc or None
    class_.__reduce_ex__ = reduce
    return class_


@frozen("cudagen.tools.compiling.restore_value")
def restore_value(
    public: CompiledModule, name: str, args: list[int], fields: dict[str, object]
) -> object:
    """Unpickle a value of a compiled module's struct or enum."""
    return getattr(public, name)(*args, **fields)


@frozen("cudagen.tools.compiling.restore_template")
def restore_template(public: CompiledModule, name: str) -> Template:
    """Unpickle a template that had no instance."""
    return Template(public.__cudagen_module__, name)
