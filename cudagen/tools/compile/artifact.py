"""The result of a compile as plain data, and how to get it: from the cache, or anew."""

import json
import warnings
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from ...generator.model.description import Described
from ...generator.model.identifiers import identifier
from ...generator.model.module import by_family, doc_of, is_family
from ...generator.model.naming import enumerator_names
from ...generator.output.cache import (
    Cache,
    Rendered,
    cache_key,
    code_digest,
    key_of_job,
)
from ...generator.project.inputs import Files, Inputs, digest
from ...generator.project.labels import Labels
from ...generator.project.recipes import Compiler, Job
from ...generator.report import WARNING, BuildError, Report, UsageError
from ...runtime.schema import formats
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Target


class CompileError(Exception):
    """A source did not build. The message holds the compiler's diagnostics.

    `compile` and `tune` raise it, as does `family.of(...)` when it builds a missing
    instance. It also reports a mistake in a contract, and a missing or unsuitable
    compiler. Line 3 of a source string is given as `<string>(3)`.

    Example:
        ```python
        try:
            cudagen.compile("__global__ void k() { oops; }")
        except cudagen.CompileError as error:
            print(error)  # <string>(1): error: identifier "oops" is undefined
        ```
    """

    __module__ = "cudagen"  # Tracebacks and pickles use the public name.

    def _render_traceback_(self) -> list[str]:
        """Have IPython show only the diagnostics, without cudagen's own frames."""
        return [f"CompileError: {self}"]


class Export(NamedTuple):
    """One thing that a compiled module has an attribute for."""

    kind: str  # constant, enum, struct, variable, kernel, family or template
    name: str  # its name in the build's description
    python_names: Sequence[str]
    doc: str = ""
    value: object = None  # a constant's value
    # Whether it is in `__all__`, and so is defined by a notebook cell.
    is_listed: bool = True
    cpp_name: str = ""  # of a struct or enum
    enumerators: Sequence[tuple[str, int]] = ()


class Artifact(NamedTuple):
    """All that is needed to make a module with no compiler. It can be pickled."""

    identity: str  # a hash of the input, apart from the tuned file
    description: str  # serialised, as a generated module holds it
    images: tuple[Image, ...]
    ptx: str
    functions: tuple[str, ...]
    exports: tuple[Export, ...]
    inputs: Inputs  # the files that it was built from
    folders: Mapping[str, str]  # what markers such as `{cuda}` stand for in `inputs`
    warnings: str
    tuned_digest: str | None


class Buildable(Protocol):
    """What `build_each` needs of a `Request`, or of a tuning candidate."""

    def job(self, report: Report) -> Job[Compiler]:
        """Return the generator's job."""

    def files(self) -> Files:
        """Return a fresh view of the file system."""

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        """Replace the labels in diagnostics with names that the user knows."""


def build_one(request: Buildable) -> Artifact:
    """Return the artifact of one request, or raise `CompileError`."""
    (result,) = build_each([request])
    if isinstance(result, CompileError):
        raise result
    return result


def build_each(
    requests: Sequence[Buildable], report: Report | None = None
) -> list[Artifact | CompileError]:
    """Return each request's artifact or error, compiling on every core.

    A problem with the toolchain is raised, since it would fail them all. `report` is
    told of the progress.
    """
    report = report or _PythonWarnings(WARNING)
    try:
        store = Cache(report)
        tasks = [_Task(request, store, report) for request in requests]
        results = {task: task.cached() for task in tasks}
        missing = [task for task in tasks if not results[task]]
        compiled = _compile(missing, store, report) if missing else {}
    except UsageError as error:
        raise CompileError(str(error)) from None
    return [results[task] or compiled[task] for task in tasks]


class _PythonWarnings(Report):
    def show(self, text: str) -> None:
        warnings.warn(text, stacklevel=1)


class _Task:
    """One request, with its job and its place in the cache."""

    def __init__(self, request: Buildable, store: Cache, report: Report) -> None:
        self._request, self._store = request, store
        self.job = request.job(report)

    def cached(self) -> Artifact | None:
        """Return a cached artifact whose files are all unchanged, if there is one."""
        files, labels = self._request.files(), self.job.labels
        sources = [files.digest(labels.path(each)) for each in self.job.recipe.sources]
        entry = self._store.find(
            _cache_key(self.job, sources),
            lambda inputs: not files.changed(inputs, labels),
        )
        return self._artifact(entry) if entry else None

    def finish(
        self, result: tuple[Described, Inputs] | BuildError
    ) -> Artifact | CompileError:
        """Cache what the generator built, or turn its error into a `CompileError`."""
        if isinstance(result, BuildError):
            return CompileError(self._request.expanded(str(result), self.job.labels))
        entry = _cache_entry(*result)
        self._store.store(_cache_key(self.job, self._source_digests(entry)), entry)
        return self._artifact(entry)

    def _source_digests(self, entry: Rendered) -> list[str | None]:
        """Return the sources' hashes as of the compile, not as of now."""
        return [entry.inputs.tracked.get(each) for each in self.job.recipe.sources]

    def _identity(self, entry: Rendered) -> str:
        # Traced graphs, as in `torch.compile`, refer to a module by its identity. So
        # tuning must not change the identity.
        untuned = self.job._replace(recipe=self.job.recipe._replace(tuned=None))
        key, labels = _cache_key(untuned, self._source_digests(entry)), self.job.labels
        parts = key, str(labels.root), labels.marked, entry.inputs
        return digest(json.dumps(parts).encode())

    def _artifact(self, entry: Rendered) -> Artifact:
        description, ptx, images, exports = json.loads(entry.text)
        labels, tuned = self.job.labels, self.job.recipe.tuned
        return Artifact(
            identity=self._identity(entry),
            description=description,
            images=tuple(_decode_image(ptx, *image) for image in images),
            ptx=ptx,
            functions=entry.functions,
            exports=tuple(map(Export._make, exports)),
            inputs=entry.inputs,
            folders=labels.marked,
            warnings=self._request.expanded(entry.warnings, labels),
            tuned_digest=digest(tuned[1]) if tuned else None,
        )


def _compile(
    tasks: Sequence[_Task], store: Cache, report: Report
) -> dict[_Task, Artifact | CompileError]:
    # The builder imports asyncio, which a process with a warm cache never needs.
    from ...generator.builder.scheduler import build_all

    results: dict[_Task, Artifact | CompileError] = {}
    task_of = {id(task.job): task for task in tasks}

    def finished(
        job: Job[Compiler], result: tuple[Described, Inputs] | BuildError
    ) -> None:
        task = task_of[id(job)]
        report.compiled(job.recipe.name)
        results[task] = task.finish(result)

    try:
        with report.compiling(len(tasks)):
            build_all([task.job for task in tasks], None, Files(), report, finished)
    finally:
        store.trim()
    return results


def _cache_key(job: Job[Compiler], source_digests: Sequence[str | None]) -> str:
    return cache_key(_own_digest(), key_of_job(job, source_digests))


@cache
def _own_digest() -> str:
    """Hash this folder's code, which decides the form of a cache entry."""
    return code_digest(Path(__file__).parent)


def _cache_entry(described: Described, inputs: Inputs) -> Rendered:
    """Serialise a build as JSON, where a generated module would have Python text."""
    model = described.model
    parts = [
        formats.write(described.description),
        model.code,
        [_encode_image(image, model.code) for image in model.images],
        list(_exports(described)),
    ]
    said = "\n".join(model.warnings)
    return Rendered(json.dumps(parts), model.functions, inputs, said)


def _encode_image(image: Image, ptx: object) -> tuple[str, str, Sequence[int], str]:
    """Encode an image as JSON values. Its code is left out if it would repeat `ptx`."""
    kind, target, driver, code, _ = image
    if code is ptx:
        code = ""
    elif isinstance(code, bytes):
        code = b64encode(code).decode()
    return kind, str(target), driver, code


def _decode_image(
    ptx: str, kind: str, target: str, driver: Sequence[int], code: str
) -> Image:
    major, minor = driver
    data = b64decode(code) if kind == "cubin" else code or ptx
    return Image(kind, Target.parse(target), (major, minor), data)


def _exports(described: Described) -> Iterator[Export]:
    """Yield what a generated module would declare, and templates with no instance."""
    _, model, naming = described

    for type_, name in naming.classes.items():
        if name in naming.unlisted:
            continue
        values = [value for _, value in type_.enumerators]
        yield Export(
            kind="enum" if type_.kind == "enum" else "struct",
            name=name,
            python_names=[name, *naming.class_aliases[type_]],
            doc=model.definitions[type_],
            cpp_name=type_.spelled,
            enumerators=list(zip(enumerator_names(type_), values, strict=True)),
        )

    families = by_family((*model.kernels, *model.composites))
    settable = {variable.name for variable in model.variables if not variable.const}
    for (kind, name), names in naming.objects.items():
        if names[0] in naming.unlisted:
            continue
        if kind in ("kernel", "composite"):
            if kind == "kernel" and is_family(families[name]):
                kind = "family"
            yield Export(kind, name, names, doc=doc_of(families[name]))
        elif kind == "variable":
            # NVRTC emits a const variable for each constexpr. A notebook cell should
            # not define those names.
            yield Export(kind, name, names, is_listed=name in settable)
        else:
            yield Export(kind, name, names, value=model.constants[name])

    taken = {name for names in naming.objects.values() for name in names}
    taken |= {*naming.classes.values(), "PTX", "FUNCTIONS"}
    for name in model.idle_templates:
        qualified, bare = name.replace("::", "_"), name.rpartition("::")[2]
        wanted = identifier(qualified), identifier(bare)
        yield Export("template", name, [each for each in wanted if each not in taken])
