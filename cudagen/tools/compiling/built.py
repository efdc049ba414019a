"""A build and the Python names of what it offers, as data for the cache and pickles."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...generator.output.cache import Rendered
from ...generator.project.inputs import Inputs, digest
from ...runtime.schema import formats
from ...runtime.schema.images import Image
from ...runtime.schema.targets import Target

if TYPE_CHECKING:
    from ...generator.model.description import Described


class Offer(NamedTuple):
    kind: str  # constant, enum, struct, variable, kernel, family or template
    name: str  # as the runtime knows it
    python_names: Sequence[str]
    doc: str = ""
    value: Any = None  # of a constant; or an enum's names and values
    is_listed: bool = True  # in `__all__`, which is what a cell binds
    spelled: str = ""  # a class's name in C++


class Built(NamedTuple):
    identity: str  # equal for two that were made of the same input, tuned or not
    description: str
    images: tuple[Image, ...]
    ptx: str
    functions: tuple[str, ...]
    offers: tuple[Offer, ...]
    inputs: Inputs
    warnings: str
    tuned: str | None = None  # the hash of its tuned file
    marked: Mapping[str, str] = {}  # the folder of each marker in its inputs' labels


def for_cache(described: "Described", inputs: Inputs) -> Rendered:
    model = described.model
    images = [
        # PTX is most of the size, so that of the lowest target stands only once.
        (kind, str(target), driver, "" if code is model.code else _as_text(code))
        for kind, target, driver, code, _ in model.images
    ]
    parts = formats.write(described.description), model.code, images
    text = json.dumps([*parts, list(_offers(described))])
    return Rendered(text, model.functions, inputs, "\n".join(model.warnings))


def from_cache(stored: Rendered, origin: object) -> Built:
    """`origin` is what tells it from another build of the same text."""
    description, ptx, images, offers = json.loads(stored.text)
    return Built(
        digest(json.dumps([origin, stored.inputs]).encode()),
        description,
        tuple(
            Image(
                kind,
                Target.parse(target),
                tuple(driver),
                b64decode(code) if kind == "cubin" else code or ptx,
            )
            for kind, target, driver, code in images
        ),
        ptx,
        stored.functions,
        tuple(map(Offer._make, offers)),
        stored.inputs,
        stored.warnings,
    )


def _as_text(code: str | bytes) -> str:
    return b64encode(code).decode() if isinstance(code, bytes) else code


def _offers(described: "Described") -> Iterator[Offer]:
    from ...generator.model.module import by_family, doc_of, is_family
    from ...generator.model.naming import enumerator_names, identifier

    _, model, naming = described
    for type_, name in naming.classes.items():
        values = (value for _, value in type_.enumerators)
        pairs = list(zip(enumerator_names(type_), values, strict=True))
        kind = "enum" if type_.kind == "enum" else "struct"
        if name not in naming.unlisted:
            names = [name, *naming.class_aliases[type_]]
            doc = model.definitions[type_]
            yield Offer(kind, name, names, doc, pairs, spelled=type_.spelled)
    settable = {variable.name for variable in model.variables if not variable.const}
    families = by_family(model.kernels)
    for (kind, name), names in naming.objects.items():
        if names[0] in naming.unlisted:
            continue
        if kind == "kernel":
            kind = "family" if is_family(families[name]) else kind
            yield Offer(kind, name, names, doc_of(families[name]))
        elif kind == "variable":  # NVRTC makes a const one of every constexpr.
            yield Offer(kind, name, names, is_listed=name in settable)
        else:
            yield Offer(kind, name, names, value=model.constants[name])
    taken = {offered for both in naming.objects.values() for offered in both}
    taken |= {*naming.classes.values(), "PTX", "FUNCTIONS"}
    for name in model.idle_templates:
        wanted = map(identifier, (name.replace("::", "_"), name.rpartition("::")[2]))
        yield Offer("template", name, [each for each in wanted if each not in taken])
