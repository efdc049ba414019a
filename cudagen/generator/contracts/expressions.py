"""Parses a contract's expressions into data with `ast`. Nothing is ever executed."""

import ast
import keyword
import math
import re
from collections.abc import Iterator, Mapping

from ...runtime.arrays.dtypes import DTYPES
from ...runtime.errors import counted, suggest
from ...runtime.schema.contracts import Expression, passed_on, terms_of
from .mistakes import (
    COMMENT_HINT,
    MEMBERSHIP_HINT,
    MistakeError,
    syntax_hint,
    unknown_attribute,
    unknown_dtype,
    unknown_function,
)

DEEPEST, MOST_NODES = 64, 2000

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
}
# Each function's number of arguments. `min` and `max` also accept more.
_FUNCTIONS = {
    "cdiv": 2,
    "next_pow2": 1,
    "sqrt": 1,
    "log2": 1,
    "exp": 1,
    "floor": 1,
    "ceil": 1,
    "abs": 1,
    "float": 1,
    "min": 2,
    "max": 2,
    "aligned": 2,
}
_MAP_OPTIONS = "array", "box", "swizzle", "steps", "l2_promotion", "nan_fill", "written"
_LITERALS = {"inf": math.inf, "true": True, "false": False}
_SYNTAX = "and", "or", "not", "if", "else", "None", "True", "False"
_TOKEN = re.compile(
    r"""
      "[^"]*" | '[^']*' | \b\d[\w.]* | \#
    | \bis\s+(?:not|None)\b | \bin(?=\s*[(\[])  # Elsewhere `is` and `in` are names.
    | (?P<name> \bsizeof\s*\((?:[^()]|\([^()]*\))*\) | (?:\w*::)+\w+ | \w+ )
    """,
    re.VERBOSE,
)


def split(text: str, separator: str) -> list[str]:
    """Split text at the regex `separator`, except inside brackets or strings."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf""""[^"]*"|'[^']*'|[][()]|({separator})""", text):
        if token[0] in ("[", "("):
            depth += 1
        elif token[0] in ("]", ")"):
            depth -= 1
        elif token[1] and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]


def parse(text: str) -> Expression:
    """Parse an expression into the form that `runtime.schema.contracts` describes.

    Raises:
        MistakeError: The text is not an expression that a contract can compute.
    """
    if not text:
        raise MistakeError("an expression is missing")
    reader = _Reader()
    try:
        tree = ast.parse(_TOKEN.sub(reader.mask, text).strip(), mode="eval").body
    except (SyntaxError, ValueError):
        raise MistakeError(
            syntax_hint(text)
            or f"`{text}` is not an expression. Write it as Python would, with `and`, "
            "`or`, `not`, `a if c else b` and no suffix on a number"
        ) from None
    except (RecursionError, MemoryError):
        raise too_deep() from None
    data = reader.read(tree, 0)
    return ["quoted", text, data] if isinstance(data, list) else data


def too_deep() -> MistakeError:
    """Return the error for an expression that nests too deeply."""
    return MistakeError(f"it nests more than {DEEPEST} operations deep. Simplify it")


def dtype_named(name: str) -> Expression:
    """Return the expression for a dtype's name, or raise if there is no such dtype."""
    if name not in DTYPES:
        raise MistakeError(unknown_dtype(name))
    return ["text", name]


def walk(expression: Expression) -> Iterator[list[Expression]]:
    """Yield every operation in an expression, outermost first."""
    if isinstance(expression, list):
        yield expression
        for operand in expression[1:]:
            yield from walk(operand)


def names_in(expression: Expression) -> Iterator[str]:
    """Yield every name that an expression uses, including the arrays it asks about."""
    for term in terms_of(expression):
        yield term if isinstance(term, str) else term[1]


def has_slice(value: Expression, lets: Mapping[str, Expression]) -> bool:
    """Return whether an expression, or a `@let` that it stands for, has a slice."""
    values = [value, *map(lets.get, passed_on(value, lets))]
    return any(node[0] == "slice" for each in values for node in walk(each))


class _Reader:
    """Converts one syntax tree into an `Expression`, within the size limits.

    `abs(x)` and `a < b < c` expand to data that repeats an operand. That operand is
    read twice, so that the limit applies to the expanded size.
    """

    def __init__(self) -> None:
        self._masked: dict[str, str] = {}
        self._nodes = 0

    def mask(self, token: re.Match[str]) -> str:
        """Substitute a placeholder for a C++ name that Python would misread.

        Such names are keywords, qualified names, `sizeof(T)` and non-ASCII names.
        """
        text = token[0]
        if text == "#":
            raise MistakeError(COMMENT_HINT.format("#"))
        if not token["name"] or text in _SYNTAX:
            return text
        if re.fullmatch(r"[A-Za-z]\w*", text, re.ASCII) and not keyword.iskeyword(text):
            return text
        stand_in = f"_{len(self._masked)}"
        self._masked[stand_in] = text
        return stand_in

    def _written(self, node: ast.expr) -> str:
        """Return a node's source text, with the placeholders restored."""
        return re.sub(
            r"\b_\d+\b", lambda m: self._masked.get(m[0], m[0]), ast.unparse(node)
        )

    def read(self, node: ast.expr, depth: int) -> Expression:
        self._nodes += 1
        if self._nodes > MOST_NODES:
            raise MistakeError(
                f"it expands to more than {MOST_NODES} values and operations. Give "
                "its inner parts names with @let"
            )
        if depth > DEEPEST:
            raise too_deep()

        def read(inner: ast.expr) -> Expression:
            return self.read(inner, depth + 1)

        match node:
            case ast.Constant(str(text)):
                return dtype_named(text)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return _integer(-number)
            case ast.Constant(int(number)):
                return _integer(number)
            case ast.Constant(None | float() as value):
                return value
            case ast.Name():
                return _LITERALS.get(node.id, self._written(node))
            case ast.UnaryOp(ast.USub(), operand):
                inner = read(operand)
                return -inner if isinstance(inner, float) else ["*", inner, -1]
            case ast.UnaryOp(ast.UAdd(), operand):
                return read(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return ["not", read(operand)]
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return [_OPERATORS[type(operator)], read(left), read(right)]
            case ast.BoolOp(operator, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
                return [_OPERATORS[type(operator)], read(first), read(rest)]
            case ast.Compare(left, [test], [right]):
                return self._comparison(left, test, right, depth + 1)
            case ast.Compare(left, [test, *tests], [right, *others]):
                pair = self._comparison(left, test, right, depth + 1)
                return ["and", pair, read(ast.Compare(right, tests, others))]
            case ast.IfExp(condition, chosen, otherwise):
                return ["if", read(condition), read(chosen), read(otherwise)]
            case ast.Tuple(items) if not depth:
                return ["tuple", *map(read, items)]
            case ast.Subscript(ast.Name() as array, index) if not isinstance(
                index, (ast.Slice, ast.Tuple)
            ):
                return ["slice", self._written(array), read(index)]
            case ast.Attribute(ast.Name() as array, "dtype"):
                return ["dtype", self._written(array)]
            case ast.Call(ast.Attribute(ast.Name() as array, "stride"), [axis], []):
                if type(number := read(axis)) is not int:
                    raise MistakeError("a stride's axis is a number, as in x.stride(0)")
                return ["stride", self._written(array), number]
            case ast.Call(
                ast.Name("cpp" | "dtype" as ask), [ast.Constant(str(text))], []
            ):
                return f'{ask}("{text}")'  # a name that the compiler resolves
            case ast.Call(ast.Name("tensor_map")):
                return self._tensor_map(node, depth)
            case ast.Call(ast.Name() as function, arguments, []):
                return self._call(self._written(function), arguments, depth + 1)
        raise self._refusal(node)

    def _comparison(
        self, left: ast.expr, test: ast.cmpop, right: ast.expr, depth: int
    ) -> Expression:
        match test, right:
            case ast.IsNot(), ast.Constant(None):
                return ["not", self._comparison(left, ast.Is(), right, depth)]
            case ast.Is(), ast.Constant(None):
                return ["is None", self.read(left, depth)]
            case ast.NotIn(), _:
                return ["not", self._comparison(left, ast.In(), right, depth)]
            case ast.In(), ast.Tuple(items) | ast.List(items) if items:
                equal = [self._comparison(left, ast.Eq(), i, depth) for i in items]
                return _any_of(equal)
            case ast.In(), _:
                raise MistakeError(MEMBERSHIP_HINT)
        if type(test) not in _OPERATORS:
            raise MistakeError("`is` compares only with None. Write `==`")
        return [_OPERATORS[type(test)], self.read(left, depth), self.read(right, depth)]

    def _call(self, name: str, arguments: list[ast.expr], depth: int) -> Expression:
        if name not in _FUNCTIONS:
            raise MistakeError(unknown_function(name, _FUNCTIONS))
        wanted, count = _FUNCTIONS[name], len(arguments)
        takes_more = name in ("min", "max")
        if count < wanted or (count > wanted and not takes_more):
            needs = "at least " * takes_more + counted(wanted, "argument")
            raise MistakeError(f"{name} takes {needs}, not {count}")
        values = [self.read(each, depth) for each in arguments]
        if name == "float":
            return ["*", values[0], 1.0]
        if name == "abs":
            return ["max", values[0], ["-", 0, self.read(arguments[0], depth)]]
        return [name, *values]

    def _tensor_map(self, call: ast.Call, depth: int) -> Expression:
        given: dict[str | None, ast.expr] = dict(
            zip(_MAP_OPTIONS[:3], call.args, strict=False)
        )
        given |= {keyword.arg: keyword.value for keyword in call.keywords}
        for name in given.keys() - set(_MAP_OPTIONS):
            cure = suggest(str(name), _MAP_OPTIONS) or ". Remove it"
            raise MistakeError(f"tensor_map has no option {name}{cure}")
        is_whole = not depth and len(given) == len(call.args) + len(call.keywords)
        if not (is_whole and "box" in given and type(given.get("array")) is ast.Name):
            raise MistakeError(
                "write it as `@let name = tensor_map(array, (rows, cols))`, with each "
                "option by its keyword"
            )
        values = {name: self.read(node, 0) for name, node in given.items()}
        if type(written := values.get("written", False)) is not bool:
            raise MistakeError(
                "`written` cannot vary between calls. Write True or False"
            )
        box = _as_tuple(values["box"])
        steps = _as_tuple(values.get("steps", ["tuple", *[1] * (len(box) - 1)]))
        options = (values.get(n) or 0 for n in ("swizzle", "l2_promotion", "nan_fill"))
        return ["tensor_map", values["array"], written, box, steps, *options]

    def _refusal(self, node: ast.expr) -> MistakeError:
        """Return the most helpful error for a node that contracts do not support."""
        match node:
            case ast.Attribute(ast.Name() as owner, name):
                meant = self._masked.get(name, name)
                return MistakeError(unknown_attribute(self._written(owner), meant))
            case ast.Subscript(ast.Attribute() as of) | ast.Call(ast.Attribute() as of):
                return self._refusal(of)
        try:
            written = self._written(node)
        except RecursionError:
            return too_deep()
        return MistakeError(
            f"a contract cannot compute `{written}`. It has + - * / // % ** << >>, "
            f"comparisons, {', '.join(_FUNCTIONS)}, sizeof, x.dtype, x.stride(axis) "
            'and cpp("any C++ constant")'
        )


def _as_tuple(value: Expression) -> Expression:
    return (
        value if isinstance(value, list) and value[0] == "tuple" else ["tuple", value]
    )


def _integer(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise MistakeError("an integer overflows 64 bits; use a smaller one")
    return number


def _any_of(tests: list[Expression]) -> Expression:
    """Join tests with `or` as a balanced tree, so that a long list stays shallow."""
    if len(tests) == 1:
        return tests[0]
    half = len(tests) // 2
    return ["or", _any_of(tests[:half]), _any_of(tests[half:])]
