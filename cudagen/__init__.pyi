from . import stdlib
from . import wgpu as wgpu
from .cli.version import __version__ as __version__
from .runtime import (
    CudaError,
    KernelFault,
    emulate,
    profile,
    raw,
    strided,
    tensor_map,
    torch_op,
)
from .tools.compile.api import compile
from .tools.compile.artifact import CompileError
from .tools.tune.api import tune
from .tools.verify.api import verify
from .tools.watch import watch

__all__ = [
    "CompileError",
    "CudaError",
    "KernelFault",
    "compile",
    "emulate",
    "profile",
    "raw",
    "stdlib",
    "strided",
    "tensor_map",
    "torch_op",
    "tune",
    "verify",
    "watch",
]
