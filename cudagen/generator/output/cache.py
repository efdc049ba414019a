"""cudagen's own code and templates, which shape the output too."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ..project.inputs import Inputs, digest, read_bytes
from ..project.recipes import Compiler, Job
from ..report import Report
from ..system.files import replace

_PACKAGE = Path(__file__).parents[2]
RUNTIME = _PACKAGE / "runtime"
# What the generator imports of it, but for `cuda`, which only tells of the GPUs.
_BORROWED = (
    *("errors.py", "frozen.py", "schema", "arrays", "types", "contracts"),
    "backends/wgpu/types.py",
)


def template_folder() -> Path:
    """Inside the package once installed; beside it in a checkout."""
    installed = _PACKAGE / "templates"
    return installed if installed.is_dir() else _PACKAGE.parent / "templates"


@cache
def generator_digest() -> str:
    borrowed = (RUNTIME / name for name in _BORROWED)
    return code_digest(_PACKAGE / "generator", template_folder(), *borrowed)


def code_digest(*paths: Path) -> str:
    """Of files, and of the code in folders."""
    contents = [read_bytes(str(path)) for path in paths if path.suffix == ".py"]
    for parent, below, names in chain.from_iterable(map(os.walk, paths)):
        below[:] = sorted(set(below) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".jinja"))):
            contents.append(read_bytes(f"{parent}/{name}"))
    return digest(b"\0".join(contents))


# MERGED: Rendered modules, by the content of everything that made them.
# MERGED:
# MERGED: A key covers what is known before compiling. Under it lies one file for each state of
# MERGED: the headers that has been seen. Files are replaced whole and never edited, so runs need
# MERGED: no lock, and any of them can be deleted at any time.
MOST_BYTES = 1 << 30
_TRIMS = 64  # while that many are stored. Each visits every item, so they are few.
_MOST_VARIANTS = 32  # under one key, so that a lookup stays quick


class Rendered(NamedTuple):
    text: str  # empty for a source with no kernels
    functions: tuple[str, ...] = ()
    inputs: Inputs = Inputs({}, (), {})
    warnings: str = ""
    unformatted: str = ""  # the hash of the text before black saw it
    format: int = 1
    unlisted: int = 0  # how many of `functions` have no stub


def folder() -> Path:
    if chosen := os.environ.get("CUDAGEN_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("cudagen", appauthor=False)


def cache_key(*parts: object) -> str:
    return digest(json.dumps([generator_digest(), *parts]).encode())


class Cache:
    def __init__(self, report: Report) -> None:
        self._folder = folder() / "modules"
        self._report = report
        self._is_trim_due = self._failed = False

    def find(self, key: str, fits: Callable[[Inputs], bool]) -> Rendered | None:
        for _, _, path in sorted(_items(self._folder / key), reverse=True):
            with suppress(OSError, ValueError, TypeError, AttributeError):
                if rendered := _read(Path(path), fits):
                    with suppress(OSError):
                        os.utime(path)  # The least recently used go first.
                    return rendered
        return None

    def store(self, key: str, rendered: Rendered) -> None:
        text, functions, read, *rest = rendered
        own = read.tracked, read.unread, read.probed, read.searched
        inputs = f"{json.dumps(own)}\n{json.dumps(read.machine)}".encode()
        facts = json.dumps([functions, *rest])
        body = b"\n".join([inputs, facts.encode(), text.encode()])
        path, checksum = self._folder / key / digest(inputs), digest(body)
        partial = path.with_name(f"{os.urandom(8).hex()}.partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(checksum.encode() + b"\n" + body)
            replace(partial, path)
            # By chance, with the checksum as a random number: runs share no count.
            bytes_between_trims = MOST_BYTES // _TRIMS
            self._is_trim_due |= int(checksum, 16) % bytes_between_trims < len(body)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            if not self._failed:
                self._report.warn(
                    f"cannot write the cache in {self._folder.parent} "
                    f"({error.strerror}); set CUDAGEN_CACHE_DIR to a folder that you "
                    "can write"
                )
            self._failed = True
        _delete(sorted(_items(path.parent), reverse=True)[_MOST_VARIANTS:])

    def trim(self) -> None:
        if not self._is_trim_due:
            return
        items = [item for key in _entries(self._folder) for item in _items(key)]
        excess = sum(size for _, size, _ in items) - MOST_BYTES
        for item in sorted(items):
            if excess <= 0:
                break
            excess -= item[1]
            _delete([item])


_shared = lru_cache(maxsize=8)(json.loads)  # Most modules read the same headers.


def _read(path: Path, fits: Callable[[Inputs], bool]) -> Rendered | None:
    with path.open("rb") as file:
        checksum, own, machine = file.readline(), file.readline(), file.readline()
        tracked, *lists = json.loads(own)
        unread, probed, searched = map(tuple, lists)
        inputs = Inputs(tracked, unread, _shared(machine), probed, searched)
        if not fits(inputs):
            return None
        rest = file.read()
    if digest(own + machine + rest).encode() != checksum.strip():
        return None
    facts, _, text = rest.partition(b"\n")
    functions, *rest = json.loads(facts)
    return Rendered(text.decode(), tuple(functions), inputs, *rest)


def _entries(folder: os.PathLike[str]) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _items(key_folder: os.PathLike[str]) -> Iterator[tuple[int, int, str]]:
    """When each item was last used, its size, and its path."""
    for entry in _entries(key_folder):
        with suppress(OSError):
            status = entry.stat()
            yield status.st_mtime_ns, status.st_size, entry.path


def _delete(items: list[tuple[int, int, str]]) -> None:
    for _, _, path in items:
        with suppress(OSError):
            Path(path).unlink()
            Path(path).parent.rmdir()


def key_of_job(job: Job[Compiler], source_digests: Sequence[str | None]) -> str:
    recipe, targets = job.recipe, list(map(str, job.targets))
    settings, identity = recipe.settings_digest(), job.compiler.identity
    identity += repr(job.torch[2:]) if job.torch else ""  # Its headers are inputs.
    tuned = recipe.tuned and digest(recipe.tuned[1])
    return cache_key(recipe.name, settings, targets, identity, source_digests, tuned)
