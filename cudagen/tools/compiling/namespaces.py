"""Fills a module with the objects that generated code would have declared."""

from enum import IntEnum
from types import ModuleType, new_class
from typing import Any, NoReturn

from ...runtime.api.declarations import Declarations
from ...runtime.api.structs import Struct
from ...runtime.modules.module import Module
from .built import Built, Offer


class CompiledModule(ModuleType):
    """What `cudagen.compile` gives. It cannot be imported, so it pickles by value."""

    __cudagen_module__: Module

    def __repr__(self) -> str:
        return f"<compiled module of {', '.join(self.__all__) or 'nothing'}>"

    def __reduce__(self) -> Any:
        return getattr, (self.__cudagen_module__.compiled, "public")


class Template:
    """A template kernel that has no instance. `of` builds one."""

    members = ()
    __iter__ = None

    def __init__(self, module: Module, name: str) -> None:
        self.name, self._module = name, module

    def of(self, *arguments: str | int) -> Any:
        """The instance with these template arguments, as in `fill.of("float", 4)`."""
        return self._module.compiled.instance(self.name, arguments)

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError(
            f"{self._module.display_name}.{self.name} is a template with no instance."
            " Call one, as in .of(...) with its template arguments, or list some under"
            " `instantiate`"
        )

    __getitem__ = configure = forall = explain = pack = __call__

    def __repr__(self) -> str:
        return f"<family {self._module.display_name}.{self.name} of 0>"

    def __reduce__(self) -> Any:
        return Template._of, (self._module.compiled, self.name)

    @classmethod
    def _of(cls, compiled: Any, name: str) -> "Template":
        return cls(compiled.module, name)


def fill(public: CompiledModule, module: Module, built: Built) -> None:
    """With a later build, the objects that it has already stay."""
    namespace = module.namespace = vars(public)
    declarations = Declarations(module)
    for offer in built.offers:
        names = offer.python_names
        if names and isinstance(namespace.get(names[0]), (Template, type(None))):
            namespace |= dict.fromkeys(names, _object(public, declarations, offer))
    listed = (offer for offer in built.offers if offer.is_listed)
    namespace |= {
        "__cudagen_module__": module,
        "__all__": sorted({name for offer in listed for name in offer.python_names}),
        "FUNCTIONS": built.functions,
        "PTX": built.ptx,
    }
    declarations.define(built.functions, built.description, *built.images)


def adopt_classes(public: CompiledModule, other: CompiledModule, built: Built) -> None:
    """Those of `other`, whose build this is, under the names that are free."""
    for offer in built.offers:
        if offer.kind in ("enum", "struct"):
            for name in offer.python_names:
                vars(public).setdefault(name, getattr(other, name))


def _object(public: CompiledModule, declarations: Declarations, offer: Offer) -> object:
    module = declarations.module
    match offer.kind:
        case "constant":
            return offer.value
        case "variable":
            return declarations.variable(offer.name)
        case "template":
            return Template(module, offer.name)
        case "enum" | "struct":
            return _class(public, module, offer)
    module.docs[offer.name] = offer.doc
    key = "family" if offer.kind == "family" else "name", offer.name
    return module.kernel(key, offer.name)


def _class(public: CompiledModule, module: Module, offer: Offer) -> type:
    def reduce(value: Any, protocol: int) -> Any:
        if isinstance(value, IntEnum):
            return _instantiate, (public, offer.name, [value.value], {})
        if type(value) is not class_:  # A user's subclass has a name to go by.
            return value.__reduce__()
        return _instantiate, (public, offer.name, [], vars(value))

    class_: Any = (
        IntEnum(offer.name, offer.value)
        if offer.kind == "enum"
        else new_class(offer.name, (Struct,), {"module": module})
    )
    class_.__module__, class_.__doc__ = public.__name__, offer.doc or None
    class_.__reduce_ex__ = reduce
    if offer.kind == "enum":
        class_.__cudagen_enum__ = offer.spelled
    return class_  # type: ignore[no-any-return]


def _instantiate(
    public: CompiledModule, name: str, args: list[int], fields: dict[str, Any]
) -> object:
    return getattr(public, name)(*args, **fields)
