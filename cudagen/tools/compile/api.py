"""The function `cudagen.compile`."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal, Never
from weakref import WeakValueDictionary

from .artifact import build_one
from .module import CompiledSource, keep_alive, module_for
from .namespace import CompiledModule
from .request import DEFAULT_NAME, KEYWORDS, request_for

StrPath = str | os.PathLike[str]
Table = Mapping[str, object]

# The module that each earlier request produced. This keeps a `compile` in a loop from
# hashing the toolkit's headers again, and from compiling again if the disk cache is not
# writable.
by_request: WeakValueDictionary[object, CompiledSource] = WeakValueDictionary()


def compile(
    source: StrPath,
    *,
    arch: str | int | Sequence[str | int] | None = None,
    min_arch: str | int | None = None,
    cubin: bool = True,
    include: StrPath | Sequence[StrPath] = (),
    define: str | Sequence[str] | Mapping[str, object] = (),
    instantiate: str | Table | Sequence[str | Table] = (),
    constants: str | Table | Sequence[str | Table] = (),
    contracts: dict[str, str] | None = None,
    std: str = "c++17",
    math: Literal["fused", "precise", "fast"] = "fused",
    debug: bool = False,
    flags: str | Sequence[str] = (),
    compiler: Literal["nvrtc", "nvcc"] = "nvrtc",
    cuda_home: StrPath | None = None,
    cuda_version: str | float | None = None,
    ccbin: StrPath | None = None,
    launcher: StrPath | None = None,
    min_driver: str | float | None = None,
    **unknown: Never,
) -> CompiledModule:
    '''Compile CUDA C++ into a module, while the program runs.

    The module works as a generated one does, with contracts, checks, structs and
    variables. Builds are cached on disk, so the same input compiles only once. While a
    module is in use, the same call returns the same object, unless a file that it was
    built from has changed. The compiler's warnings become Python warnings.

    The keywords are the per-file settings of a package, but `pyproject.toml` is not
    read. A keyword that takes a list also takes a single item.

    Args:
        source: CUDA text, or the `pathlib.Path` of a file. In a text, a quoted
            `#include` starts from the working folder.
        arch: The targets, such as `80` or `[80, "90a"]`. The default is the installed
            GPUs or, if there are none, the compiler's lowest target.
        min_arch: The lowest target. Any lower one is raised to it.
        cubin: Whether to build machine code beside the PTX.
        include: Folders to search for headers.
        define: Macros, as `["TILE=64"]` or `{"TILE": 64}`. A bool becomes 0 or 1.
        instantiate: The template instances to build, as `"fill<float>"` or as a table,
            `{"name": "fill<T>", "T": ["int", "float"]}`. `family.of(...)` builds others
            on demand.
        constants: Constant expressions to expose as attributes, such as `"cfg::TILE"`.
        contracts: Contracts by kernel name, for a source that you cannot edit.
        std: The C++ standard.
        math: `"fused"` is nvcc's default, `"precise"` turns fused multiply-add off, and
            `"fast"` is `--use_fast_math`.
        debug: Whether to add line information, for profilers and the sanitizer.
        flags: Further flags for the compiler. With a text, paths must be absolute.
        compiler: Which compiler to use.
        cuda_home: The folder of the toolkit to use.
        cuda_version: The version of the installed toolkit to use, such as `"13.0"`.
        ccbin: The host compiler for nvcc.
        launcher: A program to put before nvcc, such as `sccache`.
        min_driver: The oldest driver, by CUDA version, that must load the PTX.
        **unknown: Any other keyword is refused, with the nearest known one as a hint.

    Returns:
        A module with an attribute for each kernel, struct, enum, variable and constant.

    Raises:
        CompileError: The source or a contract has a mistake, or no compiler suits.
        TypeError: A keyword is unknown, or `source` is neither text nor a path.
        ValueError: A keyword's value is wrong, or a file's name was passed as a `str`.
        OSError: The file cannot be read.

    Example:
        ```python
        ops = cudagen.compile(
            """
            /// @call x[*n] -> y[*n]
            /// @threads n
            __global__ void scale(int n, const float* x, float* y) {
              int i = blockIdx.x * blockDim.x + threadIdx.x;
              if (i < n) y[i] = FACTOR * x[i];
            }
            """,
            define={"FACTOR": 10},
        )
        y = ops.scale(torch.ones(4, device="cuda"))
        ```
    '''
    arguments = locals()
    keywords = {name: arguments[name] for name in KEYWORDS}
    return compile_as(DEFAULT_NAME, source, {**keywords, **unknown})


def compile_as(
    display_name: str, source: StrPath, keywords: Mapping[str, object]
) -> CompiledModule:
    """Do the work of `compile`. Messages call a source string `display_name`."""
    request = request_for(source, keywords, display_name)
    # The environment is part of the key, since it can choose the toolkit, the targets,
    # and nvcc's flags and folders.
    key = repr(request), frozenset(os.environ.items())
    compiled = by_request.get(key)
    if compiled and compiled.is_up_to_date():
        keep_alive(compiled)
        return compiled.public

    artifact = build_one(request)
    if artifact.warnings:
        warnings.warn(artifact.warnings, stacklevel=3)
    compiled = by_request[key] = module_for(request, artifact)
    if compiled.artifact.tuned_digest != artifact.tuned_digest:
        compiled.follow_tuned_file()
    return compiled.public
