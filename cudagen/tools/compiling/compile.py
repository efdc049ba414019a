"""Compiles while a program runs."""

import os
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from .building import build_one
from .modules import by_call, keep, module_for
from .requests import request_for


def compile(source: str | os.PathLike[str], **settings: Any) -> ModuleType:
    """A module of the kernels in some CUDA text, or in the file at a `Path`.

    The keywords are the compile settings, as in `define=["TILE=64"]`; `compiler` is
    "nvrtc" unless given. Raises `CompileError` with the compiler's diagnostics.
    """
    return compile_as("compiled", source, settings)


def compile_as(
    display_name: str, source: Any, settings: Mapping[str, Any]
) -> ModuleType:
    """`display_name` is how messages name a text."""
    spelled = repr(settings) if settings else ""
    is_text = isinstance(source, str)
    given = source if is_text else _as_key(source)
    may_name_files = settings or not is_text or "include" in source
    here = may_name_files and os.getcwd()  # noqa: PTH109 (a Path is slow)
    # nvcc and its preprocessor take flags and folders from many variables.
    is_nvcc = settings.get("compiler") == "nvcc"
    variables = tuple(os.environ.items()) if is_nvcc else os.environ.get("CUDA_ARCH")
    call = display_name, given, spelled, variables, here
    compiled = by_call.get(call)
    if compiled and compiled.is_fresh():
        keep(compiled)
        return compiled.public
    request = request_for(source, settings, display_name)
    built = build_one(request)
    if built.warnings:
        warnings.warn(built.warnings, stacklevel=3)
    compiled = module_for(request, built)
    if compiled.built.tuned != built.tuned:
        compiled.follow_tuned_file()
    if " at 0x" not in spelled:  # Another object may come to have that address.
        by_call[call] = compiled
    return compiled.public


def _as_key(source: object) -> object:
    """Unequal to any text."""
    return (os.fspath(source),) if isinstance(source, os.PathLike) else None
