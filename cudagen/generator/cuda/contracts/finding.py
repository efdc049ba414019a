"""Which contract each kernel has: the settings', or else that of its comment."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ....runtime.common.errors import suggest
from ....runtime.description.spelling import canonical
from ...contracts.mistakes import Line, Mistakes
from ...contracts.places import NO_CONTRACT, placed
from ...model.module import Fields, Kernel, Position
from ...project.recipes import MAY_BE_ABSENT, Recipe
from ..instances.templates import template_header
from ..toolchain.symbols import unqualified
from .code import parameters_of
from .comments import Comment, Texts

_NAME = re.compile(r"(\w+)\s*\((?:[^()]|\([^()]*\))*\)\s*;?\s*$")


class Found(NamedTuple):
    lines: tuple[Line, ...]
    site: Position  # where C++ can be put that sees what the kernel sees
    header: str  # its template's parameters, as the source has them
    params: Fields  # the kernel's, under the names that the contract knows
    is_setting: bool = False
    from_macro: bool = False


def find_contracts(
    recipe: Recipe, kernels: Sequence[Kernel], texts: Texts, mistakes: Mistakes
) -> list[Found | None]:
    """One for each kernel."""
    finder = _Finder(texts, kernels, mistakes)
    written = _from_settings(recipe, kernels, texts, mistakes)
    return [
        (
            finder.beside(kernel, written[index])._replace(is_setting=True)
            if index in written
            else finder.of(kernel)
        )
        for index, kernel in enumerate(kernels)
    ]


class _Finder:
    def __init__(
        self, texts: Texts, kernels: Sequence[Kernel], mistakes: Mistakes
    ) -> None:
        self._texts = texts
        self._above: dict[Position, Comment] = {}
        self._by_macro: dict[str, Comment] = {}
        self._by_name: dict[str, list[Comment]] = defaultdict(list)
        positions = {kernel.position for kernel in kernels}
        for comment in texts.comments():
            position = next((at for at in comment.reach() if at in positions), None)
            has_kernel = position or texts.declares_kernel(comment.below)
            if comment.call and has_kernel:
                self._add(comment, position)
            elif comment.call:
                mistakes.add(
                    comment.call,
                    "this @call is attached to no kernel. Put it directly above a "
                    "__global__ function, with no empty line between",
                )
            elif comment.like_call and has_kernel:
                mistakes.warn(comment.like_call, NO_CONTRACT)

    def _add(self, comment: Comment, position: Position | None) -> None:
        if comment.macro:
            self._by_macro[comment.macro] = comment
            return
        if position:
            self._above[position] = comment
        if name := _NAME.search(comment.below):
            self._by_name[name[1]].append(comment)

    def _declaration(self, position: Position) -> tuple[Position, str]:
        start, code = self._texts.file(position.file).declaration(position.line)
        return Position(position.file, start), code

    def _head(self, comment: Comment) -> tuple[Position, str]:
        """Where its declaration starts, and all of that, even a part above it."""
        last = comment.lines[-1].position
        start, above = self._declaration(last)
        if start < comment.start and template_header(above) is not None:
            return start, above + comment.below
        return comment.start, comment.below

    def _header(self, kernel: Kernel, code: str) -> str:
        if "<" not in kernel.name:
            return ""
        texts = code, *self._texts.macros_in(code).values()
        return next((h for h in map(template_header, texts) if h is not None), "")

    def beside(self, kernel: Kernel, lines: tuple[Line, ...]) -> Found:
        """For a contract that does not stand at a declaration."""
        site, code = self._declaration(kernel.position)
        return Found(lines, site, self._header(kernel, code), kernel.params)

    def _at(self, comment: Comment, kernel: Kernel) -> Found:
        site, head = self._head(comment)
        return Found(comment.lines, site, self._header(kernel, head), kernel.params)

    def of(self, kernel: Kernel) -> Found | None:
        if comment := self._above.get(kernel.position):
            return self._at(comment, kernel)
        _, code = self._declaration(kernel.position)
        specialises = template_header(code) == ""
        if specialises and (found := self._inherited(kernel)):
            return found
        if found := self._declared(kernel, specialises):
            return found
        for name in self._texts.macros_in(code):
            if comment := self._by_macro.get(name):
                return self.beside(kernel, comment.lines)._replace(from_macro=True)
        return None

    def _namesakes(self, kernel: Kernel) -> list[Comment]:
        is_template = "<" in kernel.name
        return [
            comment
            for comment in self._by_name[unqualified(kernel.family)]
            if (template_header(self._head(comment)[1]) is not None) == is_template
        ]

    def _declared(self, kernel: Kernel, specialises: bool) -> Found | None:
        """From a declaration, or an overloaded template, with the same parameters."""
        names = {name for name, _, _ in kernel.params if name}
        comments = [
            comment
            for comment in self._namesakes(kernel)
            if (comment.below.endswith(";") or specialises)
            and names <= set(re.findall(r"\w+", comment.below))
        ]
        return self._at(comments[0], kernel) if len(comments) == 1 else None

    def _inherited(self, kernel: Kernel) -> Found | None:
        """From the only template that it can specialise, whose names it may change."""
        templates = self._texts.templates_called(unqualified(kernel.family))
        fitting = [names for names in templates if len(names) == len(kernel.params)]
        comments = [
            comment
            for comment in self._namesakes(kernel)
            if [parameters_of(comment.below)] == fitting
        ]
        if len(comments) != 1:
            return None
        pairs = zip(fitting[0], kernel.params, strict=True)
        params = tuple((name, type_, offset) for name, (_, type_, offset) in pairs)
        return self._at(comments[0], kernel)._replace(params=params)


def _from_settings(
    recipe: Recipe, kernels: Sequence[Kernel], texts: Texts, mistakes: Mistakes
) -> Mapping[int, tuple[Line, ...]]:
    """By the kernel's index. An instance's own name beats its family's."""
    indices = defaultdict(list)
    for index, kernel in enumerate(kernels):
        names = kernel.family, kernel.name, *kernel.aliases
        for name in {kernel.symbol, *names, *map(unqualified, names)}:
            indices[canonical(name)].append(index)
    written: dict[int, tuple[Line, ...]] = {}
    for key, text in sorted(
        recipe.settings.contracts.items(), key=lambda i: "<" in i[0]
    ):
        name = key.removeprefix(MAY_BE_ABSENT)
        heading, *lines = placed(recipe.settings_file, name, text)
        own = indices[canonical(name)]
        written |= dict.fromkeys(own, tuple(lines))
        # It may be for another target.
        declaration = rf"__global__[^;{{}}]*\b{re.escape(name)}\s*\("
        if not (own or name != key or re.search(declaration, texts.code)):
            nearest = suggest(name, (kernel.family for kernel in kernels))
            problem = (
                f"this contract is attached to no kernel, as none is called {name}"
            )
            mistakes.add(heading, problem + (nearest or ". Remove it"))
    return written
