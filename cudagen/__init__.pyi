from . import stdlib
from . import wgpu as wgpu
from .cli.version import __version__ as __version__
from .runtime import CudaError, profile, raw, strided, tensor_map, torch_op
from .tools.compiling.compile import compile
from .tools.compiling.errors import CompileError
from .tools.hot_reload import watch
from .tools.tuning.tune import tune

__all__ = [
    "CompileError",
    "CudaError",
    "compile",
    "profile",
    "raw",
    "stdlib",
    "strided",
    "tensor_map",
    "torch_op",
    "tune",
    "watch",
]
