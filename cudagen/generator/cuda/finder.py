"""Decides which comment or setting gives each kernel its contract.

A kernel takes the first of these that it has:

1. Its entry in the setting `contracts`.
2. The comment above its definition.
3. For an explicit specialisation, the comment above its primary template.
4. The comment above a declaration with the same name and parameter names.
5. The comment above the macro that defines it.

A tag that no kernel takes is reported, so that no contract is silently lost.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from ...runtime.errors import suggest
from ...runtime.schema.instance_names import canonical
from ..contracts.comments import check_plain_comment, placed, refuse_strays
from ..contracts.mistakes import Line, Mistakes
from ..contracts.parser import own_lines
from ..contracts.tags import has_steps
from ..model.module import NOWHERE, Fields, Kernel, Position
from ..project.recipes import MAY_BE_ABSENT, Recipe
from .comments import Comment, Texts
from .sources import Macro, declared_kernel, parameters_of
from .syntax import template_header, unqualified

_NAME = re.compile(r"(\w+)\s*\((?:[^()]|\([^()]*\))*\)\s*;?\s*$")
_KERNEL = "__global__ function"


class Found(NamedTuple):
    """A kernel's contract, and the place in the source where it is evaluated."""

    lines: tuple[Line, ...]
    site: Position  # where inserted C++ sees the same names as the kernel
    header: str  # the template's parameter list, as written
    params: Fields  # the kernel's parameters, under the names that the contract uses
    is_setting: bool = False
    macro: Macro | None = None  # set if the comment stands above a `#define`
    # The site and header of the definition, if the contract is on a declaration.
    definition: tuple[Position, str] | None = None
    key: str = ""  # for a composite in the setting `contracts`, its key there


class Finder:
    """Finds the contracts of the kernels of one source, for one target."""

    def __init__(
        self, texts: Texts, kernels: Sequence[Kernel], mistakes: Mistakes
    ) -> None:
        self._texts, self._mistakes = texts, mistakes
        # Each contract's comment, by the position of the kernel or macro below it.
        self._above: dict[Position, Comment] = {}
        self._by_name: dict[str, list[Comment]] = defaultdict(list)
        self._used: set[Comment] = set()
        self._positions = {kernel.position for kernel in kernels}
        for comment in texts.comments:
            if has_steps(comment.lines):
                self._used.add(comment)
            elif comment.call and self._has_kernel(comment):
                if position := comment.macro or self._position(comment):
                    self._above[position] = comment
                if name := _name_below(comment):
                    self._by_name[name].append(comment)

    def _position(self, comment: Comment) -> Position | None:
        return next((at for at in comment.reach if at in self._positions), None)

    def _has_kernel(self, comment: Comment) -> bool:
        macros = self._texts.macros
        return bool(self._position(comment)) or macros.declares_kernel(comment.below)

    def _declaration(self, position: Position) -> tuple[Position, str]:
        start, code = self._texts.file(position.file).declaration(position.line)
        return Position(position.file, start), code

    def _head(self, comment: Comment) -> tuple[Position, str]:
        """Return where a comment's declaration starts, and its head.

        A `template <...>` line may come before the comment.
        """
        start, above = self._declaration(comment.start)
        if start < comment.start and template_header(above) is not None:
            return start, f"{above}\n{comment.below}"
        return comment.start, comment.below

    def _header(self, kernel: Kernel, code: str) -> str:
        if "<" not in kernel.name:
            return ""
        texts = self._texts.macros.texts_of(code, kernel.position)
        return next((h for h in map(template_header, texts) if h is not None), "")

    def beside(self, kernel: Kernel, lines: tuple[Line, ...]) -> Found:
        """Return a contract from elsewhere, to evaluate at the kernel's definition."""
        site, code = self._declaration(kernel.position)
        return Found(lines, site, self._header(kernel, code), kernel.params)

    def _at(self, comment: Comment, kernel: Kernel) -> Found:
        self._used.add(comment)
        site, head = self._head(comment)
        return Found(comment.lines, site, self._header(kernel, head), kernel.params)

    def of(self, kernel: Kernel) -> Found | None:
        """Find a kernel's contract among this source's comments."""
        if comment := self._above.get(kernel.position):
            return self._at(comment, kernel)
        _, code = self._declaration(kernel.position)
        specialises = template_header(code) == ""
        if specialises and (found := self._inherited(kernel)):
            return found
        return self.declared(kernel, specialises) or self._from_macro(kernel, code)

    def _from_macro(self, kernel: Kernel, code: str) -> Found | None:
        for name, macros in self._texts.macros.used_by(code, kernel.position).items():
            comments = [self._above.get(macro.position) for macro in macros]
            for macro, comment in zip(macros, comments, strict=True):
                if not (comment and comment.call):
                    continue
                if len({each and own_lines(each.lines) for each in comments}) > 1:
                    self._mistakes.add(
                        comment.call,
                        f"{name} is defined again with another contract or none, so "
                        f"{kernel.name} could have either. Rename one",
                    )
                self._used.add(comment)
                return self.beside(kernel, comment.lines)._replace(macro=macro)
        return None

    def _namesakes(self, kernel: Kernel) -> list[Comment]:
        """Return the contracts above declarations that have a kernel's name."""
        is_template = "<" in kernel.name
        return [
            comment
            for comment in self._by_name[unqualified(kernel.family)]
            if (template_header(self._head(comment)[1]) is not None) == is_template
        ]

    def declared(self, kernel: Kernel, specialises: bool = False) -> Found | None:
        """Find the contract of a declaration or template with the same parameters."""
        names = {name for name, _, _ in kernel.params if name}
        comments = [
            comment
            for comment in self._namesakes(kernel)
            if (comment.below.endswith(";") or specialises)
            and names <= set(re.findall(r"\w+", comment.below))
        ]
        if len({own_lines(comment.lines) for comment in comments}) != 1:
            return None
        found, defined = self._at(comments[0], kernel), self.beside(kernel, ())
        if specialises:
            return found
        return found._replace(definition=(defined.site, defined.header))

    def _inherited(self, kernel: Kernel) -> Found | None:
        """Find the contract of the only template that the kernel can specialise."""
        templates = self._texts.templates_called(unqualified(kernel.family))
        fitting = [names for names in templates if len(names) == len(kernel.params)]
        comments = [
            comment
            for comment in self._namesakes(kernel)
            if [parameters_of(comment.below)] == fitting
        ]
        if len({own_lines(comment.lines) for comment in comments}) != 1:
            return None
        pairs = zip(fitting[0], kernel.params, strict=True)
        params = tuple((name, type_, offset) for name, (_, type_, offset) in pairs)
        return self._at(comments[0], kernel)._replace(params=params)

    def check_unused(self, results: Sequence[tuple[Kernel, Found | None]]) -> None:
        """Report each tag that no kernel took. `results` has what each kernel got."""
        comments = self._texts.comments
        with_contracts = {comment.start.file for comment in comments if comment.call}
        with_contracts |= {kernel.position.file for kernel, found in results if found}
        for comment in comments:
            if comment in self._used:
                continue
            if self._has_kernel(comment):
                self._check_above_kernel(comment, results)
            elif comment.start.file in with_contracts:
                refuse_strays(comment.lines, _KERNEL, self._mistakes)
        for line in self._texts.trailing():
            if line.position.file in with_contracts or "@call" in line.text:
                refuse_strays([line], _KERNEL, self._mistakes)

    def _check_above_kernel(
        self, comment: Comment, results: Sequence[tuple[Kernel, Found | None]]
    ) -> None:
        """Report an unused comment that stands above a kernel, if it should be used."""
        kernels = [kernel for kernel, _ in results]
        own = [(k, found) for k, found in results if self._is_about(comment, k)]
        if own and all(found and found.is_setting for _, found in own):
            return  # The setting replaces the whole comment.
        if not comment.call:
            has_contract = any(found for _, found in own)
            if has_contract:
                refuse_strays(comment.lines, _KERNEL, self._mistakes)
            else:
                check_plain_comment(comment.lines, self._mistakes)
        elif not own and _is_for_a_macro(comment, kernels):
            self._check_described(kernels, comment.call)
        elif comment.below.endswith(";") and not comment.macro:
            for kernel, found in own:
                if not self._agrees_with_a_declaration(kernel, found):
                    self._mistakes.add(comment.call, _conflict_message(kernel, found))
        elif name := not comment.macro and _name_below(comment):
            for kernel, found in results:
                if unqualified(kernel.family) == name and not found:
                    self._check_placed(kernel, comment.call)

    def _check_described(self, kernels: Sequence[Kernel], call: Line) -> None:
        """Report a macro's contract that may belong to a kernel with no position."""
        if lost := next((each for each in kernels if each.position == NOWHERE), None):
            self._mistakes.add(
                call,
                f"the compiler does not describe the parameters of {lost.name}, so it "
                "can have no contract. NVRTC 12.0 leaves out those that a macro "
                "declares; use nvcc, or a later NVRTC",
            )

    def _check_placed(self, kernel: Kernel, call: Line) -> None:
        """Report a contract whose kernel the compiler locates somewhere else."""
        _, code = self._declaration(kernel.position)
        name_is_there = unqualified(kernel.family) in re.findall(r"\w+", code)
        if kernel.position == NOWHERE:
            self._mistakes.add(
                call,
                f"the compiler does not describe the parameters of {kernel.name}, so "
                "it can have no contract. Remove the @call; the build then warns of "
                "the cause",
            )
        elif not (name_is_there or self._texts.macros.declares_kernel(code)):
            self._mistakes.add(
                call,
                f"the compiler does not report that {kernel.name} is defined here, so"
                " it cannot get this contract. Remove any #line above it, and rename"
                " it if a linked file has a static kernel of the same name",
            )

    def _is_about(self, comment: Comment, kernel: Kernel) -> bool:
        """Return whether a comment is above a kernel, its declaration or its macro."""
        if comment.macro:
            _, code = self._declaration(kernel.position)
            used = self._texts.macros.used_by(code, kernel.position).values()
            return any(m.position == comment.macro for each in used for m in each)
        if kernel.position in comment.reach:
            return True
        if not comment.below.endswith(";"):
            return False
        head = self._head(comment)[1]
        return (
            _name_below(comment) == unqualified(kernel.family)
            and bool(re.search(r"\btemplate\b", head)) == ("<" in kernel.name)
            and len(parameters_of(head)) == len(kernel.params)
        )

    def _agrees_with_a_declaration(self, kernel: Kernel, found: Found | None) -> bool:
        """Return whether a kernel's contract overrides or matches a declaration's.

        One match is enough, since a declaration that differs may be an overload's.
        """
        if not found:
            return False
        declared = (
            own_lines(comment.lines)
            for comment in self._by_name[unqualified(kernel.family)]
            if comment.below.endswith(";")
        )
        _, code = self._declaration(kernel.position)
        overrides = found.is_setting or template_header(code) == ""
        return overrides or own_lines(found.lines) in declared


def _is_for_a_macro(comment: Comment, kernels: Sequence[Kernel]) -> bool:
    """Return whether a comment is above a macro or its use, rather than a kernel."""
    if comment.macro:
        return True
    names = {unqualified(kernel.family) for kernel in kernels}
    return "__global__" not in comment.below and _name_below(comment) not in names


def _name_below(comment: Comment) -> str | None:
    """Return the name of the function that a comment stands above."""
    if comment.macro:
        return None
    # An explicit instantiation may have arguments after its name.
    plain = re.sub(r"(?<=\w)<[^()]*>(?=\s*\()", "", comment.below)
    is_declaration = plain.endswith(";")
    if match := _NAME.search(plain if is_declaration else comment.below):
        return match[1]
    return declared_kernel(plain) if is_declaration else None


def _conflict_message(kernel: Kernel, found: Found | None) -> str:
    if found:
        file, line = next(each for each in found.lines if "@call" in each.text).position
        return f"{kernel.name} has another contract, at {file}:{line}. Keep one"
    return (
        f"cannot tell whether this declaration's contract is that of {kernel.name}. "
        "Move the comment above the definition, or give the parameters the same names "
        "in both"
    )


_Contracts = dict[int, tuple[Line, ...]]  # by the kernel's index


def tables_of(recipe: Recipe) -> list[Mapping[str, str]]:
    """Return the setting `contracts` for each of a module's sources."""
    if len(recipe.per_source) == 1:
        return [recipe.settings.contracts]
    return [each.contracts for each in recipe.per_source]


def composites_of(
    texts: Texts, recipe: Recipe, table: Mapping[str, str], end: Position
) -> list[Found]:
    """Return one source's functions of steps. `end` is the line after its last."""
    found = [
        Found(comment.lines, comment.start, "", ())
        for comment in texts.comments
        if has_steps(comment.lines)
    ]
    for key, text in table.items():
        _, *lines = placed(recipe.settings_file, key.removeprefix(MAY_BE_ABSENT), text)
        if has_steps(lines):
            found.append(Found(tuple(lines), end, "", (), is_setting=True, key=key))
    return found


def contracts_from_tables(
    recipe: Recipe,
    kernels: Sequence[Kernel],
    defined: Sequence[Collection[int]],
    code: Sequence[str],
    mistakes: Mistakes,
) -> _Contracts:
    """Return the contract of each kernel that the setting `contracts` names.

    A source's table applies to its own kernels. A key that names none of those applies
    to the other sources' kernels, as when a file declares a kernel that another file
    defines.

    Args:
        recipe: The module's recipe.
        kernels: All of the module's kernels.
        defined: For each source, the indices of the kernels that it defines.
        code: For each source, the code of all the user's files that it read.
        mistakes: Receives an error for each key that names no kernel.
    """
    named = _by_name(kernels)
    # The linker adds `$2` to a symbol that several sources define.
    repeated = {kernel.symbol.rpartition("$")[0] for kernel in kernels}
    own: _Contracts = {}
    borrowed: _Contracts = {}
    for table, indices, text in zip(tables_of(recipe), defined, code, strict=True):
        # Keys for instances go last, so that they override their family's.
        for key in sorted(table, key=lambda key: "<" in key):
            name = key.removeprefix(MAY_BE_ABSENT)
            heading, *lines = placed(recipe.settings_file, name, table[key])
            if has_steps(lines):
                continue
            found = named.get(canonical(name), [])
            here = [index for index in found if index in indices]
            if any(kernels[index].symbol in repeated for index in found):
                mistakes.add(
                    heading,
                    f"NVRTC gives the static kernels called {name} one symbol, so this "
                    "contract could be either's. Put them in unnamed namespaces",
                )
            own |= dict.fromkeys(here, tuple(lines))
            # A kernel that is in the code, but not built for these targets, is no
            # error.
            head = rf"__global__[^;{{}}]*\b{re.escape(name)}\s*\("
            if here:  # Another source may hold more instances of the same template.
                places = {kernels[index].position for index in here}
                twins = [index for index in found if kernels[index].position in places]
                borrowed |= dict.fromkeys(twins, tuple(lines))
            elif name == key and not re.search(head + r"[^;{}]*\{", text):
                borrowed |= dict.fromkeys(found, tuple(lines))
                if not (found or any(re.search(head, each) for each in code)):
                    nearest = suggest(name, (kernel.family for kernel in kernels))
                    mistakes.add(
                        heading,
                        "this contract is attached to no kernel, as none is called "
                        f"{name}{nearest or '. Remove it'}",
                    )
    return borrowed | own


def _by_name(kernels: Sequence[Kernel]) -> Mapping[str, list[int]]:
    """Return the indices of the kernels that each possible key names."""
    indices = defaultdict(list)
    for index, kernel in enumerate(kernels):
        names = kernel.family, kernel.name, *kernel.aliases
        for name in {kernel.symbol, *names, *map(unqualified, names)}:
            indices[canonical(name)].append(index)
    return indices
