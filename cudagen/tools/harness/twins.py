"""Finds the module of a kernel that a user passed, and makes a private copy of it."""

from ...runtime.api.declarations import CUDA_CPP
from ...runtime.errors import describe
from ...runtime.modules.build import Build, Key
from ...runtime.modules.module import Module
from ...runtime.schema import formats


def module_and_key(kernel: object, tool: str) -> tuple[Module, Key]:
    """Return a CUDA kernel's module and its key there, or raise TypeError.

    It tests attributes and not classes, since a standalone package has its own copy of
    each class.
    """
    module: Module | None = getattr(kernel, "_module", None)
    name = getattr(kernel, "name", None)
    if not (module and name):
        raise TypeError(
            f"cudagen.{tool} takes a kernel with a contract but got {describe(kernel)}"
        )
    display_name = f"{module.display_name}.{name}"
    if hasattr(kernel, "workgroup_size"):
        raise TypeError(f"{display_name} is a shader; cudagen.{tool} takes only CUDA")
    if not hasattr(kernel, "_home"):
        raise TypeError(
            f"{display_name} is a template with no instance. List one under"
            " `instantiate`"
        )
    return module, kernel._home[1]  # noqa: SLF001


def twin_of(module: Module, is_tuned: bool = True) -> Module:
    """Return a module with the same code, but with its own variables.

    The description is written out and read back, so that it is made of this runtime's
    classes even if the module belongs to a standalone package.
    """
    build, name = module.build(), module.display_name
    description = build.description
    text = formats.write(
        description if is_tuned else description._replace(winners=(), tuned=())
    )
    twin = Module(module.name, name, ())
    twin.install(
        Build(
            name, CUDA_CPP, build.images, lambda _: formats.read(text), module.namespace
        )
    )
    return twin
