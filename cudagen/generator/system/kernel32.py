"""The Windows API calls that Python's standard library lacks."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes.wintypes import (
    BOOL,
    DWORD,
    HANDLE,
    LPCWSTR,
    LPVOID,
    LPWSTR,
    WIN32_FIND_DATAW,
)
from typing import Self

assert sys.platform == "win32"

_INVALID_HANDLE, _FOREVER = HANDLE(-1).value, 0xFFFFFFFF
_TO_JOIN_A_JOB, _TO_AWAIT = 0x101, 0x100000  # access rights for OpenProcess
_LONGEST_PATH = 1 << 15

_dll = ctypes.WinDLL("kernel32", use_last_error=True)
for _name, (_result, *_parameters) in {
    "AssignProcessToJobObject": (BOOL, HANDLE, HANDLE),
    "CloseHandle": (BOOL, HANDLE),
    "CreateJobObjectW": (HANDLE, LPVOID, LPCWSTR),
    "CreateMutexW": (HANDLE, LPVOID, BOOL, LPCWSTR),
    "FindClose": (BOOL, HANDLE),
    "FindFirstFileW": (HANDLE, LPCWSTR, LPVOID),
    "GetShortPathNameW": (DWORD, LPCWSTR, LPWSTR, DWORD),
    "OpenProcess": (HANDLE, DWORD, BOOL, DWORD),
    "PeekNamedPipe": (BOOL, HANDLE, LPVOID, DWORD, LPVOID, LPVOID, LPVOID),
    "ReleaseMutex": (BOOL, HANDLE),
    "TerminateJobObject": (BOOL, HANDLE, DWORD),
    "WaitForSingleObject": (DWORD, HANDLE, DWORD),
}.items():
    _function = getattr(_dll, _name)
    _function.restype, _function.argtypes = _result, _parameters


@contextmanager
def _closing(handle: int | None) -> Iterator[int | None]:
    try:
        yield handle
    finally:
        _dll.CloseHandle(handle)


def short_path(path: str) -> str:
    """Return a path's 8.3 form, or the path itself if it has none."""
    text = ctypes.create_unicode_buffer(_LONGEST_PATH)
    return text.value if _dll.GetShortPathNameW(path, text, len(text)) else path


def stored_name(path: str) -> str | None:
    """Return a path's last component as stored: the long name, in its true case."""
    found = WIN32_FIND_DATAW()
    search = _dll.FindFirstFileW(path, ctypes.byref(found))
    if search == _INVALID_HANDLE:
        return None
    _dll.FindClose(search)
    return str(found.cFileName)


class Job:
    """A job object, which kills its processes together with their descendants."""

    def __enter__(self) -> Self:
        self._handle = _dll.CreateJobObjectW(None, None)
        return self

    def __exit__(self, *exception: object) -> None:
        _dll.CloseHandle(self._handle)

    def adopt(self, process_id: int) -> None:
        with _closing(_dll.OpenProcess(_TO_JOIN_A_JOB, False, process_id)) as process:
            # This fails if the process has already ended.
            _dll.AssignProcessToJobObject(self._handle, process)

    def kill(self) -> None:
        _dll.TerminateJobObject(self._handle, 1)


def await_process(process_id: int) -> None:
    """Block until a process has ended."""
    with _closing(_dll.OpenProcess(_TO_AWAIT, False, process_id)) as process:
        _dll.WaitForSingleObject(process, _FOREVER)


def would_block(pipe: int) -> bool:
    """Return whether a pipe is empty but still open."""
    waiting = DWORD()
    is_open = _dll.PeekNamedPipe(pipe, None, 0, None, ctypes.byref(waiting), None)
    return bool(is_open) and not waiting.value


@contextmanager
def mutex(name: str) -> Iterator[None]:
    """Hold a named, system-wide mutex for the duration of the block."""
    with _closing(_dll.CreateMutexW(None, False, name)) as handle:
        if not handle:
            raise ctypes.WinError(ctypes.get_last_error())
        _dll.WaitForSingleObject(handle, _FOREVER)
        try:
            yield
        finally:
            _dll.ReleaseMutex(handle)
