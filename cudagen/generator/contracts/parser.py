"""Parses a contract's lines into a `Draft`, without looking at any kernel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from ...runtime.errors import counted
from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    SCRATCH,
    Expression,
    Operand,
    Value,
)
from ..model.identifiers import identifier
from ..model.module import NOWHERE
from .expressions import dtype_named, names_in, parse, split
from .mistakes import COMMENT_HINT, Line, MistakeError, Mistakes, syntax_hint
from .tags import LAUNCH, LONGEST_LINE, tag_of, tagged_lines

MOST_LINES = 200

_OPERAND = re.compile(r"(const\s+)?(?!\d)(\w+)\s*(?:\[(.*)\])?")
_TUNED = re.compile(r"(?!\d)(\w+)\s+in\s*[(\[](.*)[)\]]")
_EQUALS, _COLON = r"(?<![=!<>])=(?!=)", r"(?<!:):(?!:)"
FUNCTION_NAME = r"(?!\d)\w+(?:::\w+)*"
_RUN_USAGE = "write it as `@run a, b = function(x, n, eps=eps)`, or `@run y = x`"

DROPPED = "_"  # stands for a result of a step that is not wanted


class Run(NamedTuple):
    """A parsed `@run` line. For a copy, `function` is "" and `args` is its source."""

    line: Line
    results: Sequence[str]
    function: str
    args: Sequence[Expression]
    kwargs: dict[str, Expression]


@dataclass
class Draft:
    """A parsed contract whose names are not yet resolved against a kernel."""

    call: Line
    operands: dict[str, Operand] = field(default_factory=dict)
    lets: dict[str, Expression] = field(default_factory=dict)  # `p.w` names a field
    requires: list[Expression] = field(default_factory=list)
    assumes: list[Expression] = field(default_factory=list)
    launch: dict[str, list[Expression]] = field(default_factory=dict)
    backward: list[str] = field(default_factory=list)
    tunes: dict[str, list[Value]] = field(default_factory=dict)
    inplace: dict[tuple[str, str], Line] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # as in `Contract.copies`
    function: str = ""  # the name in `@function`
    runs: list[Run] = field(default_factory=list)
    deterministic: str = ""
    autocast: str = ""
    batch: list[str] = field(default_factory=list)
    template: Sequence[str] = ()  # the template's parameter names; set only for `tunes`
    # The line that defines each name, and the line of each `@tag` that is allowed once.
    lines: dict[str, Line] = field(default_factory=dict)
    # Every expression, in order, with the line that it is on.
    uses: list[tuple[Line, Expression]] = field(default_factory=list)
    text: str = ""  # the tags, without the prose around them


def read(lines: Sequence[Line], mistakes: Mistakes) -> Draft | None:
    """Parse a comment's lines, whose markers are already blanked, as a contract.

    Returns:
        The draft, or None if errors were added to `mistakes`.
    """
    before = mistakes.count
    tagged = tagged_lines(lines, parses, mistakes)
    call = next((line for line in tagged if tag_of(line.text) == "call"), None)
    if call is None:
        first = next((line for line in lines if line.text.strip()), lines[0])
        mistakes.add(first, "a contract needs a line like `@call x[n] -> y[n]`")
        return None
    if len(tagged) > MOST_LINES:
        mistakes.add(call, f"a contract has at most {MOST_LINES} lines. Shorten it")
        return None
    draft = Draft(call, text="\n".join(line.text for line in tagged))
    for line in sorted(tagged, key=lambda line: line is not call):
        with mistakes.on(line):
            _LineReader(draft, line).read()
    return draft if mistakes.count == before else None


def parses(text: str) -> bool:
    """Return whether a tag's line is well formed, whatever its names mean."""
    line = Line(NOWHERE, text)
    try:
        _LineReader(Draft(line), line).read()
    except MistakeError:
        return False
    return True


@lru_cache(maxsize=256)  # It is called for every kernel and target.
def own_lines(lines: tuple[Line, ...]) -> tuple[str, ...]:
    """Return a comment's tags without prose or spaces, for comparing contracts."""
    tagged = tagged_lines(lines, parses, Mistakes())
    return tuple("".join(line.text.split()) for line in tagged)


class _LineReader:
    """Adds one line to a draft."""

    def __init__(self, draft: Draft, line: Line) -> None:
        self._draft, self._line = draft, line

    def read(self) -> None:
        if len(self._line.text) > LONGEST_LINE:
            raise MistakeError(
                f"a line has at most {LONGEST_LINE} characters. Use @let"
            )
        tag = tag_of(self._line.text) or ""
        text = self._line.text.removeprefix(f"@{tag}").strip()
        if tag in LAUNCH:
            self._launch(tag, text)
        else:
            getattr(self, f"_{tag}")(text)

    def _define(self, name: str) -> None:
        """Record that this line defines a name or tag, or raise if one already does."""
        earlier = self._draft.lines.get(name)
        if earlier is self._line:
            raise MistakeError(
                f"{name} is named twice on this line. Keep one; an array that the "
                "kernel changes in place is only an input. In a backward, call the "
                "gradient that comes out grad_<input>"
            )
        if earlier:
            what = "is given twice" if name[0] == "@" else "is filled by two things"
            number = earlier.position.line
            raise MistakeError(f"{name} {what}: here, and on line {number}. Keep one")
        self._draft.lines[name] = self._line

    def _expression(self, text: str) -> Expression:
        expression = parse(text)
        self._draft.uses.append((self._line, expression))
        return expression

    def _call(self, text: str) -> None:
        self._define("@call")
        if len(split(text, "=>")) > 1:
            raise MistakeError("`=>` is not an arrow. Write `->` before the outputs")
        inputs, *outputs = split(text, "->")
        if len(outputs) > 1 or outputs == [""]:
            cure = "write it as `@call inputs -> outputs`, or with no arrow"
            raise _unreadable(text, cure)
        self._operands(inputs, INPUT)
        if outputs:
            self._operands(outputs[0], OUTPUT)

    def _scratch(self, text: str) -> None:
        if not text:
            raise MistakeError("write it as `@scratch name[n]`")
        self._operands(text, SCRATCH)

    def _let(self, text: str) -> None:
        name, *values = split(text, _EQUALS)
        if len(values) != 1 or not all(map(str.isidentifier, name.split("."))):
            raise _unreadable(text, "write it as `@let name = expression`")
        value = self._expression(values[0])
        if name in names_in(value):
            raise MistakeError(
                f"a @let cannot change {name}, as a name has one value. Give the first "
                f"value another name, as in `x[count]` with `@let {name} = count / 4`"
            )
        self._define(name)
        self._draft.lets[name] = value

    def _require(self, text: str) -> None:
        if len(split(text, ",")) > 1:
            raise _unreadable(
                text,
                "@require takes one condition and no message, as the error quotes the "
                "condition. Drop the message, and join conditions with `and`",
            )
        self._draft.requires.append(self._expression(text))

    def _assume(self, text: str) -> None:
        if len(split(text, ",")) > 1:
            raise _unreadable(
                text, "join conditions with `and`, or give each its own @assume"
            )
        self._draft.assumes.append(self._expression(text))

    def _backward(self, text: str) -> None:
        self._define("@backward")
        self._draft.backward = names = split(text, ",")
        if not all(re.fullmatch(r"[\w:*]+", name) for name in names):
            raise _unreadable(text, "write it as `@backward kernel, another`")

    def _function(self, text: str) -> None:
        self._define("@function")
        self._draft.function = text

    def _deterministic(self, text: str) -> None:
        self._define("@deterministic")
        self._draft.deterministic = text
        if not re.fullmatch(r"[\w:*]+", text):
            raise _unreadable(text, "write it as `@deterministic function`")

    def _autocast(self, text: str) -> None:
        self._define("@autocast")
        self._draft.autocast = text
        if text not in ("float32", "low"):
            raise _unreadable(text, "write `@autocast float32` or `@autocast low`")

    def _batch(self, text: str) -> None:
        self._define("@batch")
        names = [name.removeprefix("*") for name in split(text, ",")]
        self._draft.batch = list(dict.fromkeys(names))
        if not all(map(str.isidentifier, names)):
            raise _unreadable(
                text, "write it as `@batch rows`, with commas between sizes"
            )

    def _run(self, text: str) -> None:
        *left, right = split(text, _EQUALS)
        results = split(left[0], ",") if left else []
        call = re.fullmatch(rf"({FUNCTION_NAME})\s*\((.*)\)", right)
        is_copy = len(results) == 1 and re.fullmatch(r"(?!\d)\w+\s*(\[.*\])?", right)
        if left[1:] or not all(map(str.isidentifier, results)) or not (call or is_copy):
            raise _unreadable(text, _RUN_USAGE)
        draft = self._draft
        if not call and results[0] not in draft.operands:  # It only defines an alias.
            self._let(text)
            return
        args, kwargs = self._arguments(call[2] if call else right)
        for name in results:
            if name in draft.operands and draft.operands[name].role == INPUT:
                raise MistakeError(
                    f"{name} is an input, and a name has one value. Give the result "
                    "another name. A step that writes in place needs no `=`"
                )
            if name in draft.operands and draft.operands[name].role == OUTPUT:
                self._define(f"@run {name} =")
            elif name != DROPPED:
                self._define(name)
                draft.operands[name] = Operand(name, identifier(name), SCRATCH, True)
        draft.runs.append(
            Run(self._line, results, call[1] if call else "", args, kwargs)
        )

    def _arguments(self, text: str) -> tuple[list[Expression], dict[str, Expression]]:
        args, kwargs = [], dict[str, Expression]()
        for item in filter(None, split(text, ",")):
            match split(item, _EQUALS):
                case [value] if not kwargs:
                    args.append(self._expression(value))
                case [name, value] if name.isidentifier() and name not in kwargs:
                    kwargs[name] = self._expression(value)
                case _:
                    raise _unreadable(
                        text, f"{_RUN_USAGE}, with each keyword once and last"
                    )
        return args, kwargs

    def _tune(self, text: str) -> None:
        usage = "write it as `@tune NAME in (a, b), ...`"
        if not text:
            raise MistakeError(usage)
        for item in filter(None, split(text, ",")):
            match = _TUNED.fullmatch(item)
            values = list(filter(None, split(match[2], ","))) if match else []
            if not (match and values):
                raise _unreadable(text, usage)
            self._define(match[1])
            self._draft.tunes[match[1]] = list(dict.fromkeys(map(_value, values)))

    def _inplace(self, text: str) -> None:
        for item in split(text, ","):
            names = split(item, "->")
            if len(names) != 2 or not all(map(str.isidentifier, names)):
                raise _unreadable(
                    text, "write it as `@inplace x -> out`, with commas between pairs"
                )
            self._draft.inplace[names[0], names[1]] = self._line

    def _launch(self, tag: str, text: str) -> None:
        self._define(f"@{tag}")
        if tag == "shared" and re.search(r"//\s*sizeof\s*\([^()]*\)$", text):
            comment = COMMENT_HINT.format("//")
            raise MistakeError(f"{comment}, or write `/` if you do mean to divide")
        self._draft.launch[tag] = values = list(map(self._expression, split(text, ",")))
        if len(values) > LAUNCH[tag]:
            most = counted(LAUNCH[tag], "value")
            raise MistakeError(f"@{tag} takes at most {most}. Drop the rest")

    def _operands(self, text: str, role: str) -> None:
        for item in filter(None, split(text, ",")):
            operand = self._operand(item, role)
            self._define(operand.name)
            self._draft.operands[operand.name] = self._with_copy(operand)

    def _with_copy(self, operand: Operand) -> Operand:
        """Record an operand like `dx[n] = dy` as a copy, so that `dy` is not a fill."""
        start = operand.default[0] if operand.default else None
        source = self._draft.operands.get(start) if isinstance(start, str) else None
        if operand.role == INPUT or not (source and source.is_array):
            return operand
        if source.role != INPUT or source.default or source.shape is None:
            raise MistakeError(
                f"{operand.name} can start only as a copy of an input that has a "
                f"shape, and is not optional. Make {source.name} one"
            )
        if operand.shape not in (None, source.shape):
            raise MistakeError(
                f"{operand} starts as a copy of {source}. Give both the same shape"
            )
        self._draft.copies[operand.name] = source.name
        return operand._replace(default=(), shape=source.shape)

    def _operand(self, text: str, role: str) -> Operand:
        declared, *defaults = split(text, _EQUALS)
        head, *dtypes = split(declared, _COLON)
        match = _OPERAND.fullmatch(head)
        if not match or len(defaults) > 1 or len(dtypes) > 1:
            raise _unreadable(
                text,
                f"cannot read `{text}`. Write `name`, `name[sizes]`, "
                "`name[sizes]: dtype` or `name = default`, with commas between them",
            )
        const, name, axes = match.groups()
        if const and role != INPUT:
            raise MistakeError("only an input can be const. Remove the word")
        if axes is None and role == SCRATCH:
            raise MistakeError(f"scratch needs a shape, as in `{name}[n]`")
        if defaults == ["None"] and role == SCRATCH:
            raise MistakeError(
                f"{name} is always allocated, so it cannot be None. If it is optional, "
                "make it an output of @call"
            )
        return Operand(
            name,
            identifier(name),
            role,
            is_array=axes is not None or role != INPUT or bool(dtypes),
            shape=None if axes is None else self._shape(name, axes),
            dtype=self._dtype(dtypes[0]) if dtypes else None,
            default=list(map(self._expression, defaults)),
            const=bool(const),
        )

    def _shape(self, name: str, text: str) -> list[Expression]:
        axes = [axis for axis in split(text, ",") if axis]
        if sum(axis.startswith("*") for axis in axes) > 1:
            raise MistakeError(f"{name} has two starred sizes. An array can have one")
        return list(map(self._axis, axes))

    def _axis(self, text: str) -> Expression:
        if not text.startswith("*"):
            return self._expression(text)
        name = text[1:].strip()
        if not name.isidentifier():
            raise MistakeError(
                f"`{text}` is not a size. A star goes before a name: `*rows`"
            )
        return ["star", self._expression(name)]

    def _dtype(self, text: str) -> Expression:
        if re.fullmatch(r"[\w ]+", text):  # Bare words are a dtype's name.
            return ["quoted", text, dtype_named(text)]
        return self._expression(text)


def _value(text: str) -> Value:
    """Parse a value in `@tune`: a number, or the name of a type or enumerator."""
    is_name = re.fullmatch(r"(?!\d)[\w: ]+", text)
    if is_name and text.lower() not in ("true", "false"):
        return text
    if not isinstance(value := parse(text), (int, float)):
        raise MistakeError(f"`{text}` is not a number or a name. Write out its value")
    return value


def _unreadable(text: str, cure: str) -> MistakeError:
    return MistakeError(syntax_hint(text) or cure)
