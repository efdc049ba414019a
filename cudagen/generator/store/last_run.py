"""A run that changed nothing: what it asked of the machine, and what it said.

While every answer stays the same, another would end as it did. Asking again takes less
time than importing the generator, so this file imports almost nothing.
"""

# ruff: noqa: PTH103, PTH105, PTH109, PTH111, PTH120, PTH123

import marshal
import os
import sys
from hashlib import sha256
from stat import S_ISREG

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

WILL_WRITE = "cudagen.will_write"  # the audit event of a run that will have no record

Question = tuple[str, str] | tuple[str, str, int]  # a key of `_ASK`, and its arguments
Answers = dict[Question, object]
# What it said; the quick answers; files' contents; a hash of each command's output; and
# the items that it took from the cache.
Record = tuple[list[str], Answers, Answers, dict[tuple[str, ...], bytes], list[str]]


def summary(status: os.stat_result) -> tuple[int, int]:
    """What a run may take from a file's status, which is never a time."""
    return status.st_mode, status.st_size if S_ISREG(status.st_mode) else 0


def hash_of(data: bytes) -> bytes:
    return sha256(data).digest()


def _content(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return hash_of(file.readall())


def _listing(path: str) -> list[tuple[str, bool, bool]]:
    with os.scandir(path) as entries:
        return sorted((e.name, _is_folder(e), e.is_symlink()) for e in entries)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that cannot be followed must not hide the other names.
        return False


def _stamp(path: str) -> tuple[int, ...]:
    status = _stat(path)
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


_stat, _lstat = os.stat, os.lstat
_ASK: "dict[str, Callable[..., object]]" = {
    "stat": lambda path: summary(_stat(path)),
    "lstat": lambda path: summary(_lstat(path)),
    "readlink": os.readlink,
    "access": os.access,
    "listing": _listing,
    "content": _content,
    "stamp": _stamp,
}


def answer(question: Question) -> object:
    """For a failure, its number."""
    try:
        return _ASK[question[0]](*question[1:])
    except OSError as error:
        return error.errno


def holds(answers: Answers) -> bool:
    return all(answer(question) == known for question, known in answers.items())


def cache_folder() -> str:
    """As platformdirs has it on Linux."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get("CUDAGEN_CACHE_DIR") or f"{home}/cudagen"


def can_store() -> bool:
    """Only where something was built, so that a check in CI makes no cache."""
    return os.access(f"{cache_folder()}/modules", os.W_OK)


def _path(words: list[str]) -> str:
    """Among the cache's items, so that it is trimmed with them."""
    call = words, os.getcwd(), sys.executable, sys.version, sys.path, os.getuid()
    return f"{cache_folder()}/modules/{hash_of(ascii(call).encode()).hex()[:32]}/run"


def _seal(body: bytes) -> bytes:
    """It fits only an undamaged record by this code, in the same environment."""
    variables = b"\0".join(map(b"=".join, sorted(os.environb.items())))
    return hash_of(_content(__file__) + variables + body)


def store(words: list[str], record: Record) -> None:
    body, path = marshal.dumps(record), _path(words)
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(partial, "wb") as file:
        file.write(_seal(body) + body)
    os.replace(partial, path)


def replayed(words: list[str]) -> list[str] | None:
    """What this command would say, if it is certain to succeed and change nothing."""
    try:
        with open(path := _path(words), "rb") as file:
            is_own = os.fstat(file.fileno()).st_uid == os.getuid()  # It names commands.
            seal, body = file.read(32), file.read()
        if not is_own or seal != _seal(body):
            return None
        record: Record = marshal.loads(body)
        said, statuses, contents, outputs, used = record
        if not holds(statuses):
            return None
        started: list[tuple[int, int]] = []
        try:
            started += map(_start, outputs)
            is_same = holds(contents)
        finally:
            heard = [_finish(*each) for each in started]
    except OSError:
        return None
    if not is_same or heard != list(outputs.values()):
        return None
    _mark_as_used([path, *used])
    return said


def _start(command: tuple[str, ...]) -> tuple[int, int]:
    """The process, and the pipe that has all of its output."""
    reader, writer = os.pipe()
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        *((os.POSIX_SPAWN_DUP2, writer, stream) for stream in (1, 2)),
    ]
    try:
        process = os.posix_spawnp(
            command[0], command, os.environb, file_actions=streams
        )
    finally:
        os.close(writer)
    return process, reader


def _finish(process: int, reader: int) -> bytes | None:
    with open(reader, "rb") as pipe:
        output = pipe.read()
    return None if os.waitpid(process, 0)[1] else hash_of(output)


def _mark_as_used(paths: "Iterable[str]") -> None:
    try:
        for path in paths:
            os.utime(path)
    except OSError:  # The cache is read-only.
        return
