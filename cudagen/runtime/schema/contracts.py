"""A contract as data, and the Python signature that it gives its function."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# An expression is a number, None, a name, or a list of an operator and its operands.
# Besides arithmetic, the operators are:
#   ["quoted", text, e]     e, and how its author wrote it
#   ["text", dtype]         a dtype's name
#   ["star", name]          in a shape, any number of axes
#   ["slice", array, index] one slice of an array, along its first axis
#   ["dtype", array], ["stride", array, axis], ["aligned", array, bytes]
#   ["tensor_map", array, written, box, steps, swizzle, l2_promotion, nan_fill]
Expression = Any
# A value of a tuned name. A string is a template argument.
Value = bool | int | float | str

INPUT, OUTPUT, SCRATCH = "input", "output", "scratch"
DEVICE_NAMES = "SMS", "MAX_BLOCKS", "MAX_CLUSTER_BLOCKS"
TENSOR_MAP_BYTES = 128


class Operand(NamedTuple):
    """An input, output or scratch array of a contract's `@call` line."""

    name: str  # as in the source
    keyword: str  # as in Python
    role: str = INPUT
    is_array: bool = False
    shape: Sequence[Expression] | None = None  # None accepts any shape
    dtype: Expression = None
    # Empty, or holds the default. An output's default is its fill value, or None if
    # the output is optional.
    default: Sequence[Expression] = ()
    strides: Sequence[int] = ()  # the axes whose strides the contract uses
    const: bool = False  # The kernel only reads it, whatever its pointer says.

    @property
    def is_optional(self) -> bool:
        """Whether a call may leave it out, which makes it None."""
        return list(self.default) == [None]

    def axis_names(self) -> list[str]:
        """Return the axes of its shape that are bare names, like `n` or `*rows`."""
        axes = (axis[1] if starred(axis) else axis for axis in self.shape or ())
        return [axis for axis in axes if isinstance(axis, str)]

    def stated_dtype(self, constants: Mapping[str, object]) -> str | None:
        """Return the dtype in `x[n]: dtype`, if that is the same in every call."""
        match self.dtype:
            case ["quoted", _, ["text", str(dtype)]]:
                return dtype
            case str(name) if isinstance(value := constants.get(name), str):
                return value
        return None

    def __str__(self) -> str:
        axes = ", ".join(map(text_of, self.shape or ()))
        return self.name if self.shape is None else f"{self.name}[{axes}]"


class Step(NamedTuple):
    """One `@run` line: a call of another function, or a copy of an array."""

    text: str  # as its author wrote it
    function: str  # empty for a copy, whose one argument and result are both named ""
    arguments: Mapping[str, Expression]  # by the name of the called function's operand
    results: Mapping[str, str]  # maps each kept output to its name in the composite
    place: str = ""  # its file and line, unless it is in the settings
    # True if it copies an input that no step writes to an output that no step uses.
    # Then autograd may take the input itself as that output.
    may_be_skipped: bool = False


class Contract(NamedTuple):
    """A function's contract, as the generator has parsed it from the doc comment."""

    operands: Sequence[Operand]
    lets: Mapping[str, Expression]
    requires: Sequence[Expression]
    launch: Mapping[str, Sequence[Expression]]  # by tag: threads, grid, block, ...
    # Pairs of a path and the expression that fills it. A path is a parameter's index,
    # followed by the index of any field or item within it.
    fills: Sequence[tuple[Sequence[int], Expression]]
    takes_dtype: bool = False  # The inputs leave the dtype of an output open.
    backward: Sequence[str] = ()  # the families that give its gradients
    # The values to try for each tuned name. A name that is not a template parameter is
    # also among `lets`. The next two fields are set only if something is tuned.
    tunes: Mapping[str, Sequence[Value]] = {}
    template: Sequence[str] = ()  # the names of the template's parameters
    source: int = 0  # which of a linked module's files defines the kernel
    # From `@inplace`: pairs of an input and a written array that may have the very
    # same elements.
    inplace: Sequence[tuple[str, str]] = ()
    # The `@assume` conditions, in which an array's name stands for each element.
    assumes: Sequence[Expression] = ()
    copies: Mapping[str, str] = {}  # by output, the input that it starts as a copy of
    # The `@run` lines of a *composite*, which is a function with no kernel of its own.
    steps: Sequence[Step] = ()
    deterministic: str = ""  # the function that runs instead, in deterministic mode
    autocast: str = ""  # "float32" or "low"
    batch: Sequence[str] = ()  # the sizes along which items are independent

    def each(self, role: str) -> list[Operand]:
        """Return the operands that have this role."""
        return [operand for operand in self.operands if operand.role == role]

    def names(self) -> set[str]:
        """Return the names of its operands, its `@let` lines and its sizes."""
        sizes = (name for operand in self.operands for name in operand.axis_names())
        return {*(operand.name for operand in self.operands), *self.lets, *sizes}


def passed_on(value: Expression, lets: Mapping[str, Expression]) -> list[str]:
    """Return each name that `value` may be, or be a slice of, following `lets`."""
    found: list[str] = []
    pending = [value]
    for expression in pending:
        match expression:
            case str() if expression not in found:
                found.append(expression)
                pending.append(lets.get(expression))
            case ["quoted" | "if", _, *branches]:
                pending += branches
            case ["slice", array, _]:
                pending.append(array)
    return found


def original_name(name: str, lets: Mapping[str, Expression]) -> str:
    """Follow lines such as `@let a = b`, which only give a value another name."""
    while isinstance(value := lets.get(name), str):
        name = value
    return name


def mapped_arrays(lets: Mapping[str, Expression]) -> dict[str, bool]:
    """Return each array that has a tensor map, and whether a map says `written`."""
    found: dict[str, bool] = {}
    for value in lets.values():
        match value:
            case ["quoted", _, ["tensor_map", str(array), written, *_]]:
                found[array] = found.get(array, False) or written
    return found


def conjuncts(expression: Expression) -> Iterator[Expression]:
    """Yield the conditions that `and` joins in an expression."""
    match expression:
        case ["quoted", _, inner]:
            yield from conjuncts(inner)
        case ["and", *parts]:
            for part in parts:
                yield from conjuncts(part)
        case _:
            yield expression


class Bound(NamedTuple):
    """One comparison of an `@assume`, with the array on the left: `ids < vocab`."""

    array: str
    relation: str
    limit: Expression


_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def as_bound(condition: Expression, operands: Mapping[str, Operand]) -> Bound | None:
    """Return a condition as a bound on an array's elements, if it is one."""
    match condition:
        case [str(relation), left, right] if relation in _MIRRORED:
            for name, own, limit in (left, relation, right), (
                right,
                _MIRRORED[relation],
                left,
            ):
                if (
                    isinstance(name, str)
                    and name in operands
                    and operands[name].is_array
                ):
                    return Bound(name, own, limit)
    return None


def differentiated(gradient: str, among: Iterable[str]) -> str | None:
    """Return the name that a gradient belongs to, as `dx` and `grad_x` do to `x`."""
    return next((n for n in among if gradient in (f"d{n}", f"grad_{n}")), None)


def read_contract(row: dict[str, Any]) -> Contract:
    """Read a contract from its JSON."""
    operands = [Operand(**{"keyword": each["name"]} | each) for each in row["operands"]]
    steps = [Step(**each) for each in row.get("steps", ())]
    whole: dict[str, Any] = {"lets": {}, "requires": (), "launch": {}, **row}
    return Contract(**whole)._replace(operands=operands, steps=steps)


def contract_row(contract: Contract) -> dict[str, Any]:
    """Return a contract as JSON, leaving out what `read_contract` would assume."""

    def operand_row(operand: Operand) -> dict[str, Any]:
        plain = Operand("", operand.name)._asdict()
        items = operand._asdict().items()
        return {k: v for k, v in items if v != plain[k] and (v or k == "shape")}

    row = contract._asdict() | {
        "operands": list(map(operand_row, contract.operands)),
        "steps": [step._asdict() for step in contract.steps],
    }
    return {
        key: value
        for key, value in row.items()
        if value or key in ("operands", "fills")
    }


def starred(axis: Expression) -> bool:
    """Return whether an axis of a shape is a `*name`, which stands for several."""
    return isinstance(axis, list) and axis[0] == "star"


def text_of(expression: Expression) -> str:
    """Return an expression as its author wrote it, or "..." if that was not kept."""
    match expression:
        case ["quoted", text, _]:
            return str(text)
        case ["star", name]:
            return f"*{name}"
        case ["dtype", array]:
            return f"{array}.dtype"
        case ["stride", array, axis]:
            return f"{array}.stride({axis})"
        case ["aligned", array, size]:
            return f"aligned({array}, {text_of(size)})"
    return "..." if isinstance(expression, list) else str(expression)


def terms_of(expression: Expression) -> Iterator[Expression]:
    """Yield the names in an expression, and its array properties, such as `x.dtype`."""
    match expression:
        case str() | ["dtype" | "stride", *_]:
            yield expression
        case ["aligned", _, size]:
            yield expression
            yield from terms_of(size)
        case ["quoted", _, inner]:
            yield from terms_of(inner)
        case [operator, *operands] if operator != "text":
            for operand in operands:
                yield from terms_of(operand)


def names_behind(expression: Expression, lets: Mapping[str, Expression]) -> set[str]:
    """Return the names that an expression uses, also through `lets`."""
    found, pending = set[str](), [expression]
    for each in pending:
        names = {term for term in terms_of(each) if isinstance(term, str)} - found
        found |= names
        pending += map(lets.get, names)
    return found


class Computed(str):
    """A default that is not a literal. It prints as its author wrote it."""

    __repr__ = str.__str__


class Parameter(NamedTuple):
    """One parameter of a function's Python signature."""

    name: str
    operand: Operand | None  # None for `dtype`
    default: Sequence[Any] = ()  # has one item or none

    @property
    def is_keyword_only(self) -> bool:
        return self.operand is None or self.operand.role == OUTPUT

    def __str__(self) -> str:
        return "=".join([self.name, *map(repr, self.default)])


def parameters_of(contract: Contract) -> list[Parameter]:
    """Return a function's parameters: its inputs, its outputs, and any `dtype`.

    A default that comes before a required input is left out, as Python cannot show it.
    """
    found: list[Parameter] = []
    for operand in reversed(contract.each(INPUT)):
        shown = operand.default if not found or found[0].default else ()
        default = [
            Computed(text_of(d)) if isinstance(d, (str, list)) else d for d in shown
        ]
        found.insert(0, Parameter(operand.keyword, operand, default))
    found += [Parameter(each.keyword, each, [None]) for each in contract.each(OUTPUT)]
    if contract.takes_dtype and all(each.name != "dtype" for each in found):
        found.append(Parameter("dtype", None, [None]))
    return found


def returned(outputs: Sequence[Any]) -> Any:
    """Return outputs as a call does: None, the only one, or a tuple of them."""
    if len(outputs) == 1:
        return outputs[0]
    return tuple(outputs) or None


def joined(parameters: Sequence[Parameter], texts: Sequence[str]) -> str:
    """Join the parameters' texts in brackets, with a `*` before keyword-only ones."""
    texts = list(texts)
    positional = sum(not parameter.is_keyword_only for parameter in parameters)
    if positional < len(texts):
        texts.insert(positional, "*")
    return f"({', '.join(texts)})"


def show_parameters(contract: Contract) -> str:
    """Return a function's parameters, as in `(x, weight=None, *, out=None)`."""
    parameters = parameters_of(contract)
    return joined(parameters, list(map(str, parameters)))


def show_function(contract: Contract) -> str:
    """Return a function's signature, as in `(x, *, out=None) -> out[*rows]`."""
    outputs = ", ".join(map(str, contract.each(OUTPUT)))
    return f"{show_parameters(contract)} -> {outputs or None}"
