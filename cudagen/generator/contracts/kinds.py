"""Type-checks a draft's expressions.

Each expression has a *kind*, such as a number, a dtype or an array. The same pass finds
names that depend on themselves, and measures depth through `@let`s, so that the
runtime's recursive evaluator cannot overflow its stack.
"""

from collections.abc import Mapping
from math import inf

from ...runtime.schema.contracts import (
    INPUT,
    Expression,
    Operand,
    as_bound,
    conjuncts,
    starred,
    text_of,
)
from .expressions import DEEPEST, too_deep
from .mistakes import MistakeError, Mistakes
from .parser import Draft

# Each kind is spelled as messages name it.
NUMBER, DTYPE, ARRAY, NONE, TUPLE = "a number", "a dtype", "an array", "None", "a tuple"
MAP = "a tensor map"


class Kinds:
    """Infers and checks the kinds in one draft.

    The private methods take `above`, the number of operations that enclose an
    expression. Most return that expression's kind and its own depth.
    """

    def __init__(self, draft: Draft, constants: Mapping[str, object]) -> None:
        self._draft, self._constants = draft, constants
        self._known: dict[object, tuple[str, int]] = {}  # by name
        self._open: list[object] = []  # the names being measured, to detect a cycle

    def of(self, expression: Expression) -> str:
        """Return an expression's kind, or raise `MistakeError`."""
        self._open.clear()
        return self._measure(expression, 0)[0]

    def check_lines(self, mistakes: Mistakes) -> None:
        """Check every line of the draft."""
        draft = self._draft
        for name, operand in draft.operands.items():
            with mistakes.on(draft.lines[name]):
                self._check_operand(operand)
        for name in draft.lets:
            with mistakes.on(draft.lines[name]):
                self.of(name)
        for tag, expressions in draft.launch.items():
            with mistakes.on(draft.lines[f"@{tag}"]):
                for expression in expressions:
                    self._require(expression, NUMBER)
        lines = [line for line, _ in draft.uses if line.text.startswith("@require")]
        for line, requirement in zip(lines, draft.requires, strict=True):
            with mistakes.on(line):
                self._require(requirement, NUMBER)
        lines = [line for line, _ in draft.uses if line.text.startswith("@assume")]
        for line, assumption in zip(lines, draft.assumes, strict=True):
            with mistakes.on(line):
                for condition in conjuncts(assumption):
                    self._check_assumed(condition)

    def _check_assumed(self, condition: Expression) -> None:
        """Check an `@assume`, which may also compare an input array with a number."""
        operands = self._draft.operands
        if bound := as_bound(condition, operands):
            if operands[bound.array].role != INPUT:
                raise MistakeError(
                    f"@assume is for inputs, and {bound.array} is not one. Remove it"
                )
            condition = bound.limit
        try:
            self._require(condition, NUMBER)
        except MistakeError as error:
            if ARRAY not in str(error):
                raise
            raise MistakeError(
                "@assume can only compare an array with a number, as in `0 <= ids < n`,"
                " and join such bounds with `and`. For other conditions, pass inputs="
                " to verify"
            ) from None

    def _check_operand(self, operand: Operand) -> None:
        for axis in operand.shape or ():
            self._require(axis, NUMBER)
        self._require(operand.dtype, DTYPE, NONE)
        for default in operand.default:
            if operand.role != INPUT or not operand.is_array:
                self._require(default, NUMBER, NONE)
            elif default is not None:
                raise MistakeError(
                    f"the only default of an array is None: `{operand} = None`"
                )
        self.of(operand.name)

    def _require(self, expression: Expression, *kinds: str) -> None:
        self._open.clear()
        self._expect(expression, 0, *kinds)

    def _expect(self, expression: Expression, above: int, *kinds: str) -> int:
        """Raise unless an expression is of one of `kinds`, and return its depth."""
        kind, depth = self._measure(expression, above)
        if kind not in kinds:
            raise MistakeError(
                f"`{text_of(expression)}` is {kind}, but must be {kinds[0]}"
            )
        return depth

    def _definition(
        self, key: str, parts: list[Expression], above: int
    ) -> tuple[str, int]:
        """Return the kind and depth of the name `key`, which `parts` define."""
        if key in self._open:
            raise MistakeError(f"{key} depends on itself. Break the cycle")
        if key not in self._known:
            self._open.append(key)
            found = [self._measure(part, above) for part in parts] or [(NUMBER, 0)]
            self._known[key] = found[0][0], 1 + max(depth for _, depth in found)
            self._open.pop()
        if above + self._known[key][1] > DEEPEST:
            raise too_deep()
        return self._known[key]

    def _name(self, name: str, above: int) -> tuple[str, int]:
        draft = self._draft
        if operand := draft.operands.get(name):
            if operand.is_array:
                return ARRAY, 0
            return NUMBER, self._definition(name, [*operand.default], above)[1]
        if name in draft.lets:
            return self._definition(name, [draft.lets[name]], above)
        if name == "MAX_BLOCKS":
            parts = [*draft.launch.get("block", ()), *draft.launch.get("shared", ())]
            return NUMBER, self._definition(name, parts, above)[1]
        return DTYPE if isinstance(self._constants.get(name), str) else NUMBER, 0

    def _measure(self, expression: Expression, above: int) -> tuple[str, int]:
        above += 1
        if above > DEEPEST + 2:
            raise too_deep()
        match expression:
            case None:
                return NONE, 0
            case str() | ["star", _]:
                return self._name(text_of(expression).removeprefix("*"), above)
            case ["quoted", _, inner]:
                return self._measure(inner, above - 1)
            case ["text", _]:
                return DTYPE, 0
            case ["dtype" | "stride" | "aligned" as question, name, *arguments]:
                return self._array_property(question, name, arguments, above)
            case ["tensor_map", name, _, [_, *box], [_, *steps], *options]:
                _, depth = self._array_property(
                    "tensor_map", name, box + steps + options, above
                )
                return MAP, depth
            case ["slice", name, index]:
                return self._slice(name, index, above)
            case ["is None", inner]:
                return NUMBER, 1 + self._measure(inner, above)[1]
            case ["if" | "==" | "!=" as operator, *parts]:
                return self._both_sides(operator, parts, above)
            case [operator, *parts]:
                depth = max(
                    (self._expect(part, above, NUMBER) for part in parts), default=0
                )
                return TUPLE if operator == "tuple" else NUMBER, 1 + depth
        return NUMBER, 0

    def _array_property(
        self, question: str, name: Expression, arguments: list[Expression], above: int
    ) -> tuple[str, int]:
        """Measure `x.dtype`, `x.stride(i)`, `aligned(x, n)` or `tensor_map(x, ...)`."""
        operand = self._draft.operands.get(name) if isinstance(name, str) else None
        if not (operand and operand.is_array):
            raise MistakeError(f"only an array of @call or @scratch has a `{question}`")
        depth = max(
            (self._expect(each, above, NUMBER) for each in arguments), default=0
        )
        if operand.role != INPUT and question != "aligned":
            parts = [operand.dtype] if question == "dtype" else [*(operand.shape or ())]
            depth = max(depth, self._definition(f"{name}.{question}", parts, above)[1])
        return DTYPE if question == "dtype" else NUMBER, 1 + depth

    def _slice(self, name: str, index: Expression, above: int) -> tuple[str, int]:
        operand = self._draft.operands.get(name)
        if operand and operand.role != INPUT and self._draft.runs:
            # Only the step that gives it knows its shape.
            return ARRAY, 1 + self._expect(index, above, NUMBER)
        if not (operand and operand.shape) or starred(operand.shape[0]):
            raise MistakeError(
                f"{name} cannot be sliced. That needs an array of @call or @scratch "
                "whose first axis has no star, as in `qkv[3, n]`"
            )
        length = operand.shape[0]
        if type(index) is int and not 0 <= index < (
            length if type(length) is int else inf
        ):
            raise MistakeError(f"{operand} has no slice {index}. Count from 0")
        return ARRAY, 1 + self._expect(index, above, NUMBER)

    def _both_sides(
        self, operator: str, parts: list[Expression], above: int
    ) -> tuple[str, int]:
        """Measure `==`, `!=` or `if`, whose two sides must be of one kind."""
        depth = self._expect(parts[0], above, NUMBER) if operator == "if" else 0
        (one, a), (other, b) = (self._measure(part, above) for part in parts[-2:])
        kinds = {one, other}
        if operator == "if" and kinds <= {ARRAY, NONE}:
            return ARRAY, 1 + max(depth, a, b)
        if kinds not in ({NUMBER}, {DTYPE}):
            raise MistakeError(
                f"it has {one} on one side and {other} on the other. Compare numbers "
                "with numbers, dtypes with dtypes, and write `x is None`"
            )
        return one if operator == "if" else NUMBER, 1 + max(depth, a, b)
