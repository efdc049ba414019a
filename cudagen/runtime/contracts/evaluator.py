"""Evaluates a contract's expressions, which are data and are never run as Python."""

from collections.abc import Mapping
from functools import partial, reduce
from typing import Any, NamedTuple

from ..schema.contracts import Expression, Operand, terms_of, text_of
from .tracer import apply, value_of

_SWAPPED = {">": "<", ">=": "<="}  # These are computed with their operands reversed.


class Slice(NamedTuple):
    """The value of `qkv[1]`: one slice of an array, along its first axis."""

    name: str  # of the array
    position: Any


class Evaluator:
    """Computes a contract's expressions from the values that are known.

    A name that is neither known nor a `@let` raises LookupError. That serves callers
    that know only part of a call: a build, a plain launch, or the tuner. The subclass
    `Sizes` finds the rest from a call's arrays.
    """

    # A framework may override this, to compute on its symbolic sizes.
    apply = staticmethod(apply)

    def __init__(
        self,
        display_name: str,
        lets: Mapping[str, Expression],
        known: Mapping[Any, Any] = {},
    ) -> None:
        """Make an evaluator. `known` is keyed by name, or by the arguments of `ask`."""
        self.display_name, self._lets, self.known = display_name, lets, dict(known)
        self._is_explaining = False

    def lookup(self, name: str) -> Any:
        """Return the value of a name."""
        if name not in self.known:
            self.known[name] = self._find(name)
        return self.known[name]

    def _find(self, name: str) -> Any:
        return self.evaluate(self._lets[name])

    def ask(self, question: str, array: str, argument: Any = None) -> Any:
        """Answer `dtype`, `stride`, `aligned` or `tensor_map` for an array."""
        if question == "tensor_map":
            raise LookupError(array)
        return self.known[question, array, argument]

    def slice_of(self, array: Operand, index: Any) -> Slice:
        """Return the value of `array[index]`."""
        return Slice(array.name, index)

    def origin(self, name: str) -> str:
        """Say where a size came from, for a message."""
        return ""

    def value_if_known(self, expression: Expression) -> Any:
        """Return an expression's value, or None if what is known does not give one."""
        try:
            return self.evaluate(expression)
        except (LookupError, ArithmeticError, TypeError, ValueError, _Failed):
            return None

    def evaluate(self, expression: Expression) -> Any:
        """Return an expression's value. `schema/contracts.py` lists the forms."""
        if isinstance(expression, str):
            return self.lookup(expression)
        if not isinstance(expression, list):
            return expression
        evaluate = self.evaluate
        match expression:
            case ["quoted", text, inner]:
                try:
                    return evaluate(inner)
                except _Failed as failure:
                    problem = f"`{text}` has no value, as {failure}"
                    raise self.error(failure.kind, problem, inner) from None
            case ["text", text]:
                return text
            case ["star", name]:
                return self.lookup(name)
            case ["dtype" | "stride" | "aligned" as question, array, *arguments]:
                return self.ask(question, array, *map(evaluate, arguments))
            case ["tensor_map", array, _, *options]:
                return self.ask("tensor_map", array, options)
            case ["slice", array, index]:
                whole = self.lookup(array)
                return whole and self.slice_of(whole, evaluate(index))
            case ["if", condition, chosen, otherwise]:
                return evaluate(chosen if evaluate(condition) else otherwise)
            case ["and", a, b]:
                return evaluate(a) and evaluate(b)
            case ["or", a, b]:
                return evaluate(a) or evaluate(b)
            case ["not", a]:
                return not evaluate(a)
            case ["is None", a]:
                return evaluate(a) is None
        name, *operands = expression
        values = list(map(evaluate, operands))
        if name in _SWAPPED:
            name, values = _SWAPPED[name], values[::-1]
        try:
            if len(values) == 1:
                return self.apply(name, values[0], 0)
            return reduce(partial(self.apply, name), values)
        except ZeroDivisionError:
            raise _Failed(ValueError, "it divides by zero") from None
        except (OverflowError, ValueError, TypeError) as error:
            raise _Failed(type(error), str(error)) from None

    def error(
        self, kind: type[Exception], problem: str, about: Expression
    ) -> Exception:
        """Return an error that lists each value that `about` uses, and its origin."""
        terms = [] if self._is_explaining else list(terms_of(about))
        facts = {}
        for term in terms:  # The list grows, to follow each `@let`.
            if (text := text_of(term)) not in facts:
                facts[text] = self._fact(term)
                terms += terms_of(self._lets.get(text))
        message = f"{self.display_name}: {problem}"
        return kind("; ".join([message, *filter(None, facts.values())]))

    def _fact(self, term: Expression) -> str | None:
        self._is_explaining = True  # If this term fails too, do not explain that.
        try:
            is_array = isinstance(self.evaluate(term), (Operand, Slice))
            return None if is_array else self.state(term)
        except (ArithmeticError, LookupError, TypeError, ValueError, _Failed):
            return None
        finally:
            self._is_explaining = False

    def state(self, term: Expression) -> str:
        """Describe a term's value, as in "cols is 8, from matrix of shape (100, 8)"."""
        text = text_of(term)
        return f"{text} is {value_of(self.evaluate(term))}{self.origin(text)}"


class _Failed(Exception):
    """An operation failed. The enclosing "quoted" expression adds its source text."""

    def __init__(self, kind: type[Exception], why: str) -> None:
        super().__init__(why)
        self.kind = kind
