"""The cache of rendered modules, shared by all of a user's checkouts.

A lookup has two steps, because a module's headers are unknown until it is compiled:

1. The *key* hashes all that is known beforehand, and names a folder.
2. That folder has one entry for each state of the headers seen so far. An entry lists
   its inputs, and is a hit if none of them has changed.

Entries are replaced whole and never edited, so runs need no lock, and any entry can be
deleted at any time.
"""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from ..project.inputs import Inputs, digest, read_bytes
from ..project.recipes import Compiler, Job
from ..report import Report
from ..system.files import replace

_PACKAGE = Path(__file__).parents[2]
RUNTIME = _PACKAGE / "runtime"
# The parts of the runtime that the generator imports, and which therefore affect its
# output. The CUDA back end is left out: it only lists the GPUs, and the key already
# holds the targets.
_BORROWED = (
    *("errors.py", "frozen.py", "schema", "arrays", "types", "contracts"),
    "backends/wgpu/types.py",
)

MOST_BYTES = 1 << 30
# Trimming the cache visits every entry, so it is done rarely: about this many times for
# every MOST_BYTES stored.
_TRIMS_PER_FILL = 64
_MOST_VARIANTS = 32  # entries under one key, so that a lookup stays quick


class Rendered(NamedTuple):
    """A module's text, with what the manifest and the next run need to know of it."""

    text: str  # empty for a source with no kernels
    functions: tuple[str, ...] = ()
    inputs: Inputs = Inputs({}, (), {})
    warnings: str = ""
    unformatted: str = ""  # the hash of the text before black saw it
    unlisted: int = 0  # how many of `functions` have no stub


def folder() -> Path:
    """Return the folder of the cache."""
    if chosen := os.environ.get("CUDAGEN_CACHE_DIR"):
        return Path(chosen)
    return user_cache_path("cudagen", appauthor=False)


def cache_key(*parts: object) -> str:
    """Return a key for JSON values, which also covers cudagen's own code."""
    return digest(json.dumps([generator_digest(), *parts]).encode())


def key_of_job(job: Job[Compiler], source_digests: Sequence[str | None]) -> str:
    """Return the key of a job whose sources have these hashes."""
    recipe, targets = job.recipe, list(map(str, job.targets))
    settings, identity = recipe.settings_digest(), job.compiler.identity
    if job.torch:  # Its headers are tracked as inputs.
        identity += repr((job.torch.defines, job.torch.std))
    tuned = recipe.tuned and digest(recipe.tuned[1])
    return cache_key(recipe.name, settings, targets, identity, source_digests, tuned)


class Cache:
    """Finds and stores entries. A failed write is a warning, and never an error."""

    def __init__(self, report: Report) -> None:
        self._folder = folder() / "modules"
        self._report = report
        self._is_trim_due = self._failed = False

    def find(self, key: str, fits: Callable[[Inputs], bool]) -> Rendered | None:
        """Return the most recently used entry whose inputs satisfy `fits`."""
        for _, _, path in sorted(_items(self._folder / key), reverse=True):
            with suppress(OSError, ValueError, TypeError, AttributeError):
                if rendered := _read(Path(path), fits):
                    with suppress(OSError):
                        os.utime(path)  # `trim` deletes the oldest first.
                    return rendered
        return None

    def store(self, key: str, rendered: Rendered) -> None:
        """Store an entry under a key.

        Its file has a line each for a checksum, the project's inputs, the machine's
        inputs and the other facts. The module's text follows.
        """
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
            # Runs share no counter, so trim at random, in proportion to the bytes
            # stored. The checksum serves as the random number.
            bytes_between_trims = MOST_BYTES // _TRIMS_PER_FILL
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
        """Delete the least recently used entries beyond the limit, if a trim is due."""
        if not self._is_trim_due:
            return
        items = [item for key in _entries(self._folder) for item in _items(key)]
        excess = sum(size for _, size, _ in items) - MOST_BYTES
        for item in sorted(items):
            if excess <= 0:
                break
            excess -= item[1]
            _delete([item])


def template_folder() -> Path:
    """Return the folder of the Jinja templates, installed or in a checkout."""
    installed = _PACKAGE / "templates"
    return installed if installed.is_dir() else _PACKAGE.parent / "templates"


@cache
def generator_digest() -> str:
    """Hash cudagen's own code and templates, so that an upgrade misses the cache."""
    borrowed = (RUNTIME / name for name in _BORROWED)
    return code_digest(_PACKAGE / "generator", template_folder(), *borrowed)


def code_digest(*paths: Path) -> str:
    """Hash these Python files, and the code and templates in these folders."""
    contents = [read_bytes(str(path)) for path in paths if path.suffix == ".py"]
    for parent, below, names in chain.from_iterable(map(os.walk, paths)):
        below[:] = sorted(set(below) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".jinja"))):
            contents.append(read_bytes(f"{parent}/{name}"))
    return digest(b"\0".join(contents))


def _read(path: Path, fits: Callable[[Inputs], bool]) -> Rendered | None:
    """Read an entry, or return None if it is damaged or its inputs do not fit."""
    with path.open("rb") as file:
        checksum, own, machine = file.readline(), file.readline(), file.readline()
        tracked, *lists = json.loads(own)
        unread, probed, searched = map(tuple, lists)
        inputs = Inputs(tracked, unread, json.loads(machine), probed, searched)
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
    """Yield the last use, size and path of each entry under a key."""
    for entry in _entries(key_folder):
        with suppress(OSError):
            status = entry.stat()
            yield status.st_mtime_ns, status.st_size, entry.path


def _delete(items: list[tuple[int, int, str]]) -> None:
    for _, _, path in items:
        with suppress(OSError):
            Path(path).unlink()
            Path(path).parent.rmdir()
