"""The types that checkers see for kernels with a contract. This file is never run.

Each class makes `__call__` a property, so that it can have the type of the function's
own stub.
"""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from .base import Call
from .entry import Entry
from .kernel import Family, Kernel

Function = TypeVar("Function", bound=Callable[..., Any])
_Own = TypeVar("_Own", bound=Callable[..., Any], covariant=True)


class FunctionKernel(Kernel[Call], Generic[Call, _Own]):
    @property
    def __call__(self) -> _Own:  # type: ignore[override]
        raise NotImplementedError


class FunctionFamily(Family[Call], Generic[Call, _Own]):
    @property
    def __call__(self) -> _Own:  # type: ignore[override]
        raise NotImplementedError

    @property
    def members(self) -> tuple[FunctionKernel[Call, _Own], ...]:
        raise NotImplementedError

    def of(self, *arguments: str | int) -> FunctionKernel[Call, _Own]:
        raise NotImplementedError


class FunctionEntry(Entry[Call], Generic[Call, _Own]):
    @property
    def __call__(self) -> _Own:
        raise NotImplementedError


# As a plain Callable, a decorator would lose the function's type variable in pyright.
class DeclaresKernel(Protocol[_Own]):
    def __call__(self, stub: Call, /) -> FunctionKernel[Call, _Own]: ...


class DeclaresFamily(Protocol[_Own]):
    def __call__(self, stub: Call, /) -> FunctionFamily[Call, _Own]: ...


class DeclaresEntry(Protocol[_Own]):
    def __call__(self, stub: Call, /) -> FunctionEntry[Call, _Own]: ...
