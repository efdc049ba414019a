"""The static types of kernels that have a contract. This file is never run.

Each class makes `__call__` a property, so that it can have the type of the function's
own stub.
"""

from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from .base import Call
from .composite import CompositeFunction
from .kernel import Family, Kernel

Function = TypeVar("Function", bound=Callable[..., Any])
Own = TypeVar("Own", bound=Callable[..., Any], covariant=True)


class FunctionKernel(Kernel[Call], Generic[Call, Own]):
    @property
    def __call__(self) -> Own:  # type: ignore[override]
        raise NotImplementedError


class FunctionFamily(Family[Call], Generic[Call, Own]):
    @property
    def __call__(self) -> Own:  # type: ignore[override]
        raise NotImplementedError

    @property
    def members(self) -> tuple[FunctionKernel[Call, Own], ...]:
        raise NotImplementedError

    def of(self, *arguments: str | int) -> FunctionKernel[Call, Own]:
        raise NotImplementedError


class FunctionOfSteps(CompositeFunction, Generic[Own]):
    @property
    def __call__(self) -> Own:  # type: ignore[override]
        raise NotImplementedError


# These type the decorators. With a plain Callable, pyright would lose the type variable
# in the function's signature.
class DeclaresKernel(Protocol[Own]):
    def __call__(self, stub: Call, /) -> FunctionKernel[Call, Own]: ...


class DeclaresFamily(Protocol[Own]):
    def __call__(self, stub: Call, /) -> FunctionFamily[Call, Own]: ...


class DeclaresComposite(Protocol[Own]):
    def __call__(self, stub: Callable[[], None], /) -> FunctionOfSteps[Own]: ...
