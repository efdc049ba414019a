"""Caches the compiler's results, so that an edit of a contract needs no compile.

Contracts and doc comments shape a generated module, but the compiler sees neither. So
its results are cached under a key without the `contracts` table, and with the text of
each comment left out of the files' hashes. A build then has three cases:

1. No file has changed, as after an edit of the table. Nothing runs.
2. Only comments have changed. Finding comments takes a regex, which may be wrong, so
   the preprocessor must confirm that the compiler would read the same text.
3. Otherwise, the module is compiled.

The results include the compiler's answers to contracts, so each question is asked once.
"""

import asyncio
import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

from ...runtime.schema.description import Usage
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Target
from ..builder.snapshot import Snapshot
from ..output.cache import Cache, Rendered, cache_key, key_of_job
from ..project.inputs import Files, Inputs, Search, digest, normalised
from ..report import SILENT, BuildError, Report
from ..system.files import bytes_of, text_of
from ..system.runner import Runner, together
from . import nvcc, nvrtc
from .assembly import Compiled, calls_device_runtime
from .compilation import compile_targets
from .lexer import without_comments
from .toolkit import CudaJob
from .unit import Translation, Unit


@asynccontextmanager
async def compiled_or_reused(
    job: CudaJob, runner: Runner, scratch: Path, files: Files
) -> AsyncIterator[list[Compiled]]:
    """Yield the result for each target, and cache it when the `with` block ends.

    By then it holds the compiler's answers to the block's questions. It is cached even
    if the block raises `BuildError`, since the next edit will usually mend a contract.
    """
    # `cudagen.compile` caches whole modules, and a second entry would only take space.
    if job.recipe.is_open:
        yield await compile_targets(job, runner, scratch)
        return
    entry = _Entry(job, files, scratch)
    reused = None if job.is_forced else await entry.load(runner)
    compiled = reused or await compile_targets(job, runner, scratch)
    try:
        yield compiled
    except BuildError:
        await entry.store(compiled)
        raise
    await entry.store(compiled)


def dependencies(compiled: Sequence[Compiled]) -> tuple[frozenset[str], Search]:
    """Return the labels of the files that the compiler read, and where it searched."""
    translations = _translations(compiled)
    read = frozenset(label for each in translations for label in each.read)
    return read, reduce(Search.joined, (each.search for each in translations))


def _translations(compiled: Sequence[Compiled]) -> list[Translation]:
    return [each for target in compiled for each in target.translations]


class _Entry:
    """One job's place in the cache."""

    def __init__(self, job: CudaJob, shared: Files, scratch: Path) -> None:
        self._job, self._shared, self._scratch = job, shared, scratch
        self._is_nvcc = job.compiler.compiler == "nvcc"
        self._snapshot = Snapshot(job.labels, job.recipe.sources, scratch)
        # Stay silent if the cache cannot be written, as the pipeline warns of that.
        self._cache = Cache(Report(SILENT))
        # The number of answers in the loaded entry, if no file has been edited since.
        self._answers_stored: int | None = None

    async def load(self, runner: Runner) -> list[Compiled] | None:
        """Return the results of an earlier compile, if a new one would equal them."""
        # The run's view of the files may be older than the snapshot, so take a new one.
        labels, files = self._job.labels, Files()

        def hashes(inputs: Inputs) -> dict[str, str]:
            return {x: files.digest(labels.path(x)) or "" for x in inputs.tracked}

        def fits(inputs: Inputs) -> bool:
            if self._code_hashes(inputs.tracked) != inputs.tracked:
                return False
            return not files.changed(inputs._replace(tracked=hashes(inputs)), labels)

        if not (entry := self._cache.find(self._key(), fits)):
            return None
        before, rows = json.loads(zlib.decompress(b64decode(entry.text)))
        compiled = list(map(_decoded, self._job.targets, rows))
        edited = {x for x, now in hashes(entry.inputs).items() if now != before[x]}
        if not edited:
            self._answers_stored = _answer_count(compiled)
            return compiled
        # An options file is not C++, so a `//` in it does not start a comment.
        is_cpp = edited <= set(map(labels.in_project, dependencies(compiled)[0]))
        return compiled if is_cpp and await self._confirm(compiled, runner) else None

    async def store(self, compiled: Sequence[Compiled]) -> None:
        """Cache the results, unless they are cached already or part of them failed."""
        has_failure = any(each.signatures is None for each in _translations(compiled))
        if has_failure or self._answers_stored == _answer_count(compiled):
            return
        inputs = self._snapshot.inputs(*dependencies(compiled), self._shared)
        key, hashes = self._key(), self._code_hashes(inputs.tracked)
        if self._snapshot.unsettled():
            return

        def write() -> None:
            data = json.dumps([inputs.tracked, list(map(_encoded, compiled))]).encode()
            text = b64encode(zlib.compress(data, 1)).decode()
            self._cache.store(key, Rendered(text, (), inputs._replace(tracked=hashes)))
            self._cache.trim()

        await asyncio.to_thread(write)

    def _key(self) -> str:
        recipe = self._job.recipe
        bare = recipe._replace(
            settings=recipe.settings._replace(contracts={}),
            per_source=tuple(s._replace(contracts={}) for s in recipe.per_source),
            tuned=None,  # Any instances that tuning chose are in `instantiate`.
        )
        sources = list(self._code_hashes(recipe.sources).values())
        return cache_key(
            "compiled", key_of_job(self._job._replace(recipe=bare), sources)
        )

    def _code_hashes(self, files: Iterable[str]) -> dict[str, str]:
        """Hash each file without its comments. A missing file's hash is ""."""
        hashes = dict.fromkeys(files, "")
        for label in hashes:
            with suppress(OSError):
                text = text_of(normalised(self._job.labels.path(label).read_bytes()))
                # NVRTC takes its columns from the file, and not from preprocessed text.
                code = without_comments(text, keep_columns=not self._is_nvcc)
                hashes[label] = digest(bytes_of(code))
        return hashes

    async def _confirm(self, compiled: Sequence[Compiled], runner: Runner) -> bool:
        """Return whether every unit is preprocessed to the same text as before."""
        job, translations = self._job, _translations(compiled)
        # NVRTC's warnings quote lines with their comments, so they would be stale.
        if not self._is_nvcc and any(each.log for each in translations):
            return False
        units: list[Unit] = []
        for each in compiled:
            linked = len(job.recipe.sources) > 1 or calls_device_runtime(each.ptx)
            for source in job.recipe.sources:
                folder = self._scratch / f"preprocessed-{len(units)}"
                folder.mkdir()
                units.append(
                    Unit(job, source, each.target, linked, True, runner, folder)
                )
        fingerprint = nvcc.fingerprint if self._is_nvcc else nvrtc.fingerprint
        try:
            now = await together(map(fingerprint, units))
        except BuildError:  # The compile will explain it.
            return False
        return all(now) and now == [each.fingerprint for each in translations]


def _answer_count(compiled: Sequence[Compiled]) -> int:
    return sum(len(each.answers) for each in _translations(compiled))


def _encoded(compiled: Compiled) -> list[object]:
    """Return one target's results as JSON values."""
    images = [
        (each.kind, each.driver, b64encode(each.data()).decode() * (each.kind != "ptx"))
        for each in compiled.images
    ]
    translations = [
        each._asdict()
        | {"code": "", "read": sorted(each.read), "search": [*map(sorted, each.search)]}
        for each in compiled.translations
    ]
    return [compiled.ptx, images, compiled.usage, translations, compiled.logs]


def _decoded(target: Target, row: list[Any]) -> Compiled:
    """Undo `_encoded`. A translation has no `code`, which only assembling needs."""
    ptx, images, usage, translations, logs = row
    return Compiled(
        target,
        ptx,
        tuple(
            Image(kind, target, (major, minor), b64decode(cubin) or ptx)
            for kind, (major, minor), cubin in images
        ),
        {symbol: Usage(*numbers) for symbol, numbers in usage.items()},
        tuple(
            Translation(**each)._replace(
                code=b"",
                read=frozenset(each["read"]),
                search=Search(*map(frozenset, each["search"])),
            )
            for each in translations
        ),
        tuple(logs),
    )
