"""Reads the text of a shader that naga has accepted, and makes variants of it.

The text is valid, so tokens and matched brackets are all the parsing that is needed.
No variant adds a line within the text, so wgpu's messages keep their line numbers.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

_SIGNS = r"\s\u200e\u200f!-/:-@\[-^`{-~"  # blanks, and ASCII's punctuation but for `_`
_TOKEN = re.compile(rf"//[^\n-\r\x85\u2028\u2029]*|/\*|[^{_SIGNS}]+|[!-~]")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_TEMPLATE = re.compile(r"array|atomic|bitcast|vec\d|mat\dx\d")
_LOOPS = {"for", "while", "loop"}


class _Function(NamedTuple):
    """The indices of three of a function's tokens."""

    start: int  # its first attribute, or `fn`
    parameters: int  # `(`
    body: int  # `{`


class Part(NamedTuple):
    """A number, vector, matrix or atomic in a variable, with the arrays around it."""

    path: str  # as in `tiles[{}].sums[{}]`
    counts: list[str]  # the length of each of those arrays, as an expression
    type: str


class Source:
    """The text of one shader, with an index of its functions, globals and structs."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._tokens = list(_tokens(text))
        self._words = [token[0] for token in self._tokens]
        self._closing: dict[int, int] = {}
        self._functions: dict[str, _Function] = {}
        self._types: dict[str, int] = {}  # where a global's or an alias's type starts
        self._structs: dict[str, int] = {}  # where the members start
        opened: list[int] = []
        start = 0
        for at, word in enumerate(self._words):
            if word in "([{":
                opened.append(at)
            elif word in ")]}":
                self._closing[opened.pop()] = at
            if opened:
                continue
            if word in ";}":
                start = at + 1
            elif word == "fn":
                body = self._words.index("{", at)
                self._functions[self._words[at + 1]] = _Function(start, at + 2, body)
            elif word == "struct":
                self._structs[self._words[at + 1]] = at + 2
            elif word == ":" or (word == "=" and self._words[start] == "alias"):
                self._types[self._words[at - 1]] = at + 1

    def has_loop(self, entry: str) -> bool:
        """Return whether an entry, or a function that it calls, has a loop."""
        return not _LOOPS.isdisjoint(self._words_of(entry))

    def globals_of(self, entry: str) -> set[str]:
        """Return the names of the globals that an entry may use."""
        return self._words_of(entry) & self._types.keys()

    def shared_by(self, entry: str) -> list[str]:
        """Return the names of the workgroup variables that an entry may use."""
        return [
            name
            for name in sorted(self.globals_of(entry))
            if "workgroup" in self._words[self._types[name] - 5 : self._types[name] - 3]
        ]

    def _words_of(self, entry: str) -> set[str]:
        """Return the tokens in an entry and its callees, except for field names."""
        found, pending = set[str](), [entry]
        while pending:
            body = self._functions[pending.pop()].body
            pairs = pairwise(self._words[body : self._closing[body]])
            new = {word for before, word in pairs if before != "."} - found
            found |= new
            pending += new & self._functions.keys()
        return found

    @cached_property
    def measured(self) -> dict[str, list[int]]:
        """The index of each `arrayLength` token, by the buffer that it measures."""
        found: dict[str, list[int]] = {}
        if "arrayLength" not in self._functions:
            for function in self._functions.values():
                for name, at in self._lengths_in(function.body):
                    found.setdefault(name, []).append(at)
        return found

    def _lengths_in(self, body: int) -> Iterator[tuple[str, int]]:
        """Yield the buffer and the token of each `arrayLength` in a function's body.

        No function can take a pointer to a buffer, so only a `let` can hide its name.
        """
        words, closing = self._words, self._closing
        ends: list[int] = []  # the last token of each open scope
        lets: list[tuple[str, str, range]] = []  # a name, its buffer, and its scope

        def buffer_at(at: int) -> str:
            while words[at] in "(&*":
                at += 1
            seen = (
                b for name, b, scope in lets[::-1] if name == words[at] and at in scope
            )
            return next(seen, words[at])

        for at in range(body, closing[body]):
            while ends and ends[-1] < at:
                ends.pop()
            if words[at] == "{":
                ends.append(closing[at])
            elif words[at] == "for":
                ends.append(closing[words.index("{", at)])
            elif words[at] == "let":
                scope = range(words.index(";", at), ends[-1])
                lets.append((words[at + 1], buffer_at(words.index("=", at) + 1), scope))
            elif words[at] == "arrayLength" and words[at + 1] == "(":
                yield buffer_at(at + 1), at

    def with_lengths_reduced(self, excess: Mapping[str, int]) -> str:
        """Return the text with each buffer's `arrayLength` reduced by its `excess`."""
        insertions = []
        for name, count in excess.items():
            for at in self.measured[name]:
                end = self._tokens[self._closing[at + 1]].end()
                insertions += [(self._tokens[at].start(), "("), (end, f" - {count}u)")]
        text = self.text
        for offset, addition in sorted(insertions, reverse=True):
            text = text[:offset] + addition + text[offset:]
        return text

    def with_prologue(self, entry: str, function: str) -> str:
        """Return the text in which an entry first calls `function(thread index)`."""
        _, parameters, body = self._functions[entry]
        start, rest = self._tokens[parameters].end(), self._tokens[body].end()
        lane, added = self._thread_index(parameters), ""
        if not lane:
            lane = "cudagen_lane"
            added = f"@builtin(local_invocation_index) {lane}: u32, "
        head = self.text[:start] + added + self.text[start:rest]
        return f"{head} {function}({lane}); {self.text[rest:]}"

    def _thread_index(self, opening: int) -> str | None:
        """Find `local_invocation_index` among parameters or a struct's members."""
        start = opening
        for name, at in self._members(opening):
            if "local_invocation_index" in self._words[start : at - 2]:
                return name
            members = self._structs.get(self._words[self._unaliased(at)])
            if members and (member := self._thread_index(members)):
                return f"{name}.{member}"
            start = at
        return None

    def with_wrapper(self, entry: str, body_of: Callable[[str], str]) -> str:
        """Return the text in which an entry's body has moved to a function of its own.

        `body_of` gets the statement that calls that function, and gives the new body.
        """
        _, at, body = self._functions[entry]
        words, end = self._words, self._closing[at]
        bare: list[str] = []  # the parameters, without their attributes
        while at <= end:
            if words[at] != "@":
                bare.append(words[at])
            else:
                at = self._closing[at + 2] if words[at + 2] == "(" else at + 1
            at += 1
        names = ", ".join(bare[i - 1] for i, word in enumerate(bare) if word == ":")
        outer = f"{{ {body_of(f'cudagen_body({names});')} }}"
        offset = self._tokens[body].start()
        inner = f"fn cudagen_body{' '.join(bare)} {self.text[offset:]}"
        return f"{self.text[:offset]}{outer} {inner}"

    def workgroup_size(self, entry: str) -> list[str]:
        """Return the three expressions of an entry's `@workgroup_size`."""
        at = self._functions[entry].start
        while self._words[at : at + 2] != ["@", "workgroup_size"]:
            at += 1
        return [*map(self._text_of, self._arguments(at + 2)), "1", "1"][:3]

    def parts_of(self, name: str) -> list[Part]:
        """Return the parts of a global variable."""
        return list(self._parts(name, [], self._types[name]))

    def _parts(self, path: str, counts: list[str], at: int) -> Iterator[Part]:
        word = self._words[at := self._unaliased(at)]
        if word in self._structs:
            for name, member in self._members(self._structs[word]):
                yield from self._parts(f"{path}.{name}", counts, member)
        elif word == "array":
            item, count = self._arguments(at + 1)
            yield from self._parts(
                f"{path}[{{}}]", [*counts, self._text_of(count)], item[0]
            )
        elif self._words[at + 1] == "<":
            yield Part(
                path, counts, f"{word}<{self._text_of(self._arguments(at + 1)[0])}>"
            )
        else:
            yield Part(path, counts, word)

    def _unaliased(self, at: int) -> int:
        """Return where a type is spelled out, following its aliases."""
        while self._words[at] in self._types:
            at = self._types[self._words[at]]
        return at

    def _members(self, opening: int) -> Iterator[tuple[str, int]]:
        """Yield the name, and the first token of the type, of each `name: type`."""
        for at in range(opening, self._closing[opening]):
            if self._words[at] == ":":
                yield self._words[at - 1], at + 1

    def _arguments(self, opening: int) -> list[range]:
        """Return the tokens of each argument in the list that `(` or `<` opens."""
        words, marks, at, depth = self._words, [opening], opening + 1, 0
        end = self._closing.get(opening)
        while at != end and (end or depth or words[at] != ">"):
            if words[at] == "<" and _TEMPLATE.fullmatch(words[at - 1]):
                depth += 1
            elif words[at] == ">" and depth:
                depth -= 1
            elif words[at] == "," and not depth:
                marks.append(at)
            at = self._closing.get(at, at) + 1
        return [range(a + 1, b) for a, b in pairwise([*marks, at]) if b > a + 1]

    def _text_of(self, tokens: range) -> str:
        first, last = self._tokens[tokens[0]], self._tokens[tokens[-1]]
        return self.text[first.start() : last.end()]


def _tokens(text: str) -> Iterator[re.Match[str]]:
    """Yield each word and punctuation mark outside comments. Comments may nest."""
    at = 0
    while token := _TOKEN.search(text, at):
        at = token.end()
        if token[0] == "/*":
            depth = 1
            for mark in _COMMENT_MARK.finditer(text, at):
                at, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
                if not depth:
                    break
        elif not token[0].startswith("//"):
            yield token
