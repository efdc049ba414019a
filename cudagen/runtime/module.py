"""A module of kernels, which outlives any one build of its code."""

import json
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import plans
from .code import Code, Entry, Key
from .errors import suggest
from .images import Image, unpack
from .kernel import Family, Kernel
from .launchable import Call, Launchable
from .submodules import submodule

if TYPE_CHECKING:
    from .variable import Variable


class Module:
    """What `stdlib.modules()` lists: `.name`, `.ptx` and `.functions`."""

    _code: Code

    def __init__(
        self, name: str, label: str, functions: tuple[str, ...] | None
    ) -> None:
        self.name = name
        self._label = label  # its name within its package
        self._functions = functions
        self._generated = True
        self._namespace: dict[str, Any] = {}
        self._ptx: Callable[[], str] = str
        self._kernels: dict[Key, Any] = {}
        self._variables: dict[str, Variable[Any]] = {}

    def __repr__(self) -> str:
        return f"<kernel module {self.name}>"

    @property
    def ptx(self) -> str:
        """The PTX of the lowest target; empty for registered machine code."""
        self._import()
        return self._ptx()

    @property
    def functions(self) -> tuple[str, ...]:
        """The sorted symbols of its kernels."""
        if self._functions is None:
            self._functions = tuple(sorted(e.symbol for e in self._code.entries))
        return self._functions

    def _import(self) -> None:
        if not hasattr(self, "_code"):
            import_module(self.name)

    def _launchable(self, key: Key, name: str) -> Any:
        if key not in self._kernels:
            kind = Family if key[0] == "family" else Kernel
            self._kernels.setdefault(key, kind(self, key, name))
        return self._kernels[key]

    def _is_overloaded(self, name: str) -> bool:
        entries = self._code.index["name", name]
        targets = [t for entry in entries for t in entry.row.get("targets", ())]
        return len(targets) > len(set(targets))

    def _member(self, entry: Entry) -> Kernel[Any]:
        # A name survives a change of signature in a reload; a symbol may not.
        overloaded = self._is_overloaded(entry.name)
        key = ("symbol", entry.symbol) if overloaded else ("name", entry.name)
        kernel: Kernel[Any] = self._launchable(key, entry.name)
        if family := self._kernels.get(("family", entry.family)):
            kernel._doc = family._doc
        return kernel

    def _find(self, name: str) -> Launchable[Any]:
        """The kernel with this Python name, C++ name or symbol."""
        self._import()
        base, bracket, arguments = name.partition("<")
        base = base.strip()
        found = (
            self._kernels.get(("family", base))
            or self._kernels.get(("name", base))
            or self._namespace.get(base)
        )
        if isinstance(found, Family) and bracket:
            return found._instance(f"{found.name}<{arguments}")
        if isinstance(found, Launchable) and not bracket:
            return found
        listed = self._generated or name in self.functions
        if listed and (entries := self._code.index.get(("symbol", name))):
            return self._member(entries[0])
        names = [kernel.name for kernel in self._kernels.values()] or self.functions
        nearest = suggest(name, names) or f"; it has {', '.join(sorted(names)[:10])}"
        raise KeyError(f"{self.name} has no kernel {name}{nearest}")

    def _install(self, code: Code) -> None:
        with plans.lock:
            self._code = code
            self._forget()

    def _forget(self) -> None:
        for kernel in list(self._kernels.values()):
            kernel._forget()

    def _restore_variables(self, code: Code, ordinal: int) -> None:
        for variable in list(self._variables.values()):
            variable._restore(code, ordinal)


class Declarations:
    """What a generated file fills its module through.

    Running the file again, as a reload does, reaches the same kernel objects.
    """

    def __init__(self, module: Module) -> None:
        self.module = module

    def _declare(self, key: Key, stub: Callable[..., None]) -> Any:
        launchable = self.module._launchable(key, key[1])
        launchable._doc = (stub.__doc__ or "").replace("\n    ", "\n")
        return launchable

    def kernel(self, name: str) -> Callable[[Call], Kernel[Call]]:
        return lambda stub: self._declare(("name", name), stub)

    def family(self, name: str) -> Callable[[Call], Family[Call]]:
        return lambda stub: self._declare(("family", name), stub)

    def variable(self, name: str) -> "Variable[Any]":
        from .variable import Variable

        return self.module._variables.setdefault(name, Variable(self.module, name))

    def define(
        self,
        functions: tuple[str, ...],
        description: str,
        *images: Image,
        packed_ptx: str | None = None,
    ) -> None:
        """Give the module its code. `packed_ptx` stands in for a large `PTX`."""
        module, namespace = self.module, self.module._namespace

        def ptx() -> str:
            if "PTX" not in namespace and packed_ptx is not None:
                namespace["PTX"] = unpack(packed_ptx).decode()
            return str(namespace["PTX"])

        def missing(name: str) -> object:
            return ptx() if name == "PTX" else submodule(namespace, name)

        if packed_ptx is not None:
            namespace.pop("PTX", None)  # An earlier build's.
        namespace["__getattr__"] = missing
        module._functions, module._ptx = functions, ptx
        module._install(
            Code(
                module._label,
                images,
                lambda _: json.loads(description),
                namespace,
                module._restore_variables,
            )
        )
