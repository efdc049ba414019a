"""The parts of a contract that depend on other kernels: `dtype=` and `@backward`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...runtime.errors import suggest
from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    Contract,
    Operand,
    differentiated,
    terms_of,
)
from ..model.module import Kernel, by_family
from .checks import is_written
from .mistakes import MistakeError
from .names import pointers_to


def with_dtype_choices(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    """Add a `dtype` argument where a function's inputs do not fix an output's dtype."""
    open_families = _open_families(kernels)
    marked = []
    for kernel in kernels:
        if kernel.contract and kernel.family in open_families:
            kernel = replace(
                kernel, contract=kernel.contract._replace(takes_dtype=True)
            )
        marked.append(kernel)
    return tuple(marked)


def _open_families(kernels: Sequence[Kernel]) -> set[str]:
    """Return the families in which the inputs do not fix every output's dtype.

    Either an output's pointer has no dtype, or members that take the same inputs
    give that output different dtypes.
    """
    found = set()
    offered = defaultdict(set)
    for kernel in kernels:
        if not kernel.contract:
            continue
        inputs = tuple(_selector(each, kernel) for each in kernel.contract.each(INPUT))
        for output in kernel.contract.each(OUTPUT):
            if output.dtype:
                dtype = output.stated_dtype(kernel.constants)
            elif not (dtype := next(filter(None, _dtypes(output, kernel)), None)):
                found.add(kernel.family)
            if dtype:
                offered[kernel.family, inputs, output.name].add(dtype)
    return found | {key[0] for key, dtypes in offered.items() if len(dtypes) > 1}


def _selector(operand: Operand, kernel: Kernel) -> object:
    """Return what an input contributes to the choice of a member.

    Only a required array's dtype counts. A number or an absent array fits many members.
    """
    if not operand.is_array:
        return "scalar"
    if operand.default:
        return "optional"
    stated = operand.stated_dtype(kernel.constants)
    return frozenset([stated] if stated else _dtypes(operand, kernel))


def _dtypes(operand: Operand, kernel: Kernel) -> list[str | None]:
    return [each.dtype or each.stores for each in pointers_to(operand.name, kernel)]


class Backwards:
    """Resolves and checks the `@backward` lines of one module's kernels."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        self._families = by_family(kernels)

    def resolve(self, forward: Kernel, written: Sequence[str]) -> list[str]:
        """Return the full names of the backward kernels that a `@backward` lists.

        A `*` in a name stands for the forward kernel's own name.

        Raises:
            MistakeError: A kernel is missing, or does not fit the forward one.
        """
        namespace, _, own = forward.family.rpartition("::")
        names = [self._find(name.replace("*", own), namespace) for name in written]
        givers: dict[str, str] = {}
        for name in names:
            for gradient in self._gradients(forward, name):
                if givers.setdefault(gradient, name) != name:
                    raise MistakeError(
                        f"{givers[gradient]} and {name} both give the gradient of "
                        f"{gradient}. Keep one"
                    )
        return list(dict.fromkeys(names))

    def _find(self, name: str, namespace: str) -> str:
        """Look a name up as C++ would, from the innermost namespace outwards."""
        scopes = namespace.split("::")
        for depth in reversed(range(len(scopes) + 1)):
            if (full := "::".join([*scopes[:depth], name])) in self._families:
                return full
        nearest = suggest(name, self._families) or ". Define or instantiate it"
        raise MistakeError(f"this module has no kernel {name}{nearest}")

    def _gradients(self, forward: Kernel, name: str) -> Iterator[str]:
        """Check a backward kernel, and yield the inputs whose gradients it gives."""
        contracts = [each.contract for each in self._families[name] if each.contract]
        if not contracts:
            raise MistakeError(f"{name} is not a function. Give it a contract")
        if len({_names_of(contract) for contract in contracts}) > 1:
            raise MistakeError(
                f"the members of {name} differ in @call. Give them the same names"
            )
        own = forward.known_contract
        for operand in contracts[0].each(INPUT):
            if problem := _input_problem(operand, forward):
                raise MistakeError(f"{name} takes {operand.name}, {problem}")
        inputs = [operand.name for operand in own.each(INPUT)]
        if not contracts[0].each(OUTPUT):
            raise MistakeError(f"{name} has no output. Put its gradients after a `->`")
        for operand in contracts[0].each(OUTPUT):
            if not (found := differentiated(operand.name, inputs)):
                raise MistakeError(
                    f"{name} gives {operand.name}, which is the gradient of no input "
                    f"of {forward.family}. Call it d<input> or grad_<input>, or make "
                    "it @scratch"
                )
            yield found


def _input_problem(operand: Operand, forward: Kernel) -> str | None:
    """Return why the forward call cannot supply a backward kernel's input, if so."""
    own = forward.known_contract
    name, known = operand.name, own.names()
    inputs = {each.name: each for each in own.each(INPUT)}
    results = [each.name for each in own.each(OUTPUT)] + _written(forward)
    if _depends_on_layout(name, own):
        return (
            "which tells how an array lies in memory, but it may get a copy of that "
            f"array. Give it its own `@let {name}`"
        )
    is_optional = name in inputs and list(inputs[name].default) == [None]
    if is_optional and inputs[name].is_array and list(operand.default) != [None]:
        return f"which {forward.family} may be called without. Add `= None` to it"
    if name in known or differentiated(name, results):
        return None
    gradients = [f"d{result}" for result in results]
    cure = (
        suggest(name, [*known, *gradients]) or f". Call that {' or '.join(gradients)}"
    )
    if differentiated(name, inputs):
        cure = ". If it gives that gradient, put it after a `->`"
    return (
        f"which is not an array, argument or size of {forward.family}, nor the gradient"
        f" of an output{cure}"
    )


def _depends_on_layout(name: str, contract: Contract) -> bool:
    """Return whether a name's value depends on an array's strides or alignment."""
    pending, seen = [name], set[str]()
    while pending:
        for term in terms_of(contract.lets.get(pending.pop())):
            if not isinstance(term, str):
                if term[0] != "dtype":
                    return True
            elif term not in seen:
                seen.add(term)
                pending.append(term)
    return False


def _names_of(contract: Contract) -> tuple[object, ...]:
    return tuple(frozenset(o.name for o in contract.each(r)) for r in (INPUT, OUTPUT))


def _written(kernel: Kernel) -> list[str]:
    """Return the inputs that a kernel may write in place."""
    inputs = kernel.known_contract.each(INPUT)
    return [operand.name for operand in inputs if is_written(operand, kernel)]
