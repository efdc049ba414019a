"""Variants of a source differ in their code, and seldom in their description.

Reading a description takes longer than loading small code, so they share that work.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from ...runtime.description.images import Image
from ...runtime.launching.build import Build, Key, Prototype
from ...runtime.objects.declarations import Declarations, Namespace, lazy_build

_MOST_CHARACTERS = 10_000  # A long one is better read only where it is asked for.


class SharingDeclarations(Declarations):
    def _build(self, text: str, images: Sequence[Image], names: Namespace) -> Build:
        if len(text) <= _MOST_CHARACTERS:
            group = group_of(self.module.title, text)
            # Sharing costs time too, and many a source has no variants.
            is_first, group.is_empty = group.is_empty, False
            if not is_first and group.model:
                return _Variant(group.model, images)
        return super()._build(text, images, names)


class _Group:
    """The modules that have one title and description."""

    def __init__(self, title: str, description: str) -> None:
        self._title, self._description, self.is_empty = title, description, True

    @cached_property
    def model(self) -> Build | None:
        """A build with no code. None if it names classes, which are a module's own."""
        model = lazy_build(self._title, self._description, (), {})
        types, unlisted = model.description.types, model.description.unlisted
        has_classes = unlisted or any(each.class_ for each in types.values())
        return None if has_classes else model


group_of = lru_cache(maxsize=16)(_Group)


class _Variant(Build):
    def __init__(self, model: Build, images: Sequence[Image]) -> None:
        title, back_end, bounds_of = model.title, model.back_end, model.bounds_of
        super().__init__(
            title, back_end, images, lambda _: model.description, {}, bounds_of
        )
        self._model = model
        # By the model's. Every key must lead to the same one, as it holds the kernel.
        self._twins: dict[Prototype, Prototype] = {}

    def find(self, key: Key) -> tuple[Prototype, ...]:
        if key not in self._found and (found := self._model.find(key)):
            self._found[key] = tuple(map(self._twin_of, found))
        return self._found.get(key, ())

    def _twin_of(self, prototype: Prototype) -> Prototype:
        twin = Prototype(self, prototype.info)
        twin.signature = prototype.signature
        return self._twins.setdefault(prototype, twin)
