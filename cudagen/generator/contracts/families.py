"""What only the members of a family together can tell of their contracts."""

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
    mapped_arrays,
    terms_of,
)
from ..model.module import Kernel, by_family
from .mistakes import MistakeError
from .names import pointers_to


def with_dtype_choices(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    """Marks the functions whose inputs leave the dtype of an output open."""
    open_families = _open_families([kernel for kernel in kernels if kernel.contract])
    return tuple(
        (
            replace(kernel, contract=kernel.contract._replace(takes_dtype=True))
            if kernel.contract and kernel.family in open_families
            else kernel
        )
        for kernel in kernels
    )


def _open_families(functions: Sequence[Kernel]) -> set[str]:
    found = set()
    offered = defaultdict(set)  # by the members that fit the same calls
    for kernel in functions:
        inputs = tuple(_choosing(each, kernel) for each in kernel.contract.each(INPUT))
        for output in kernel.contract.each(OUTPUT):
            if output.dtype:
                dtype = output.stated_dtype(kernel.constants)
            elif not (dtype := next(filter(None, _dtypes(output, kernel)), None)):
                found.add(kernel.family)
            if dtype:
                offered[kernel.family, inputs, output.name].add(dtype)
    return found | {key[0] for key, dtypes in offered.items() if len(dtypes) > 1}


def _choosing(operand: Operand, kernel: Kernel) -> object:
    """What of an input chooses a member. A number or an absent array suits many."""
    if not operand.is_array:
        return "scalar"
    if operand.default:
        return "optional"
    stated = operand.stated_dtype(kernel.constants)
    return frozenset([stated] if stated else _dtypes(operand, kernel))


def _dtypes(operand: Operand, kernel: Kernel) -> list[str | None]:
    return [each.dtype or each.stores for each in pointers_to(operand.name, kernel)]


# MERGED: Checks that the kernels of a `@backward` line fit the function that names them.
class Backwards:
    def __init__(self, kernels: Iterable[Kernel]) -> None:
        self._families = by_family(kernels)

    def resolve(self, forward: Kernel, written: Sequence[str]) -> list[str]:
        """Their full names. A `*` in one stands for the forward's own."""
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
        scopes = namespace.split("::")
        for depth in reversed(range(len(scopes) + 1)):
            if (full := "::".join([*scopes[:depth], name])) in self._families:
                return full
        nearest = suggest(name, self._families) or ". Define or instantiate it"
        raise MistakeError(f"this module has no kernel {name}{nearest}")

    def _gradients(self, forward: Kernel, name: str) -> Iterator[str]:
        """The inputs whose gradients it gives."""
        contracts = [each.contract for each in self._families[name] if each.contract]
        if not contracts:
            raise MistakeError(f"{name} is no function. Give it a contract")
        if len({_names_of(contract) for contract in contracts}) > 1:
            raise MistakeError(
                f"the members of {name} differ in @call. Name them alike"
            )
        own: Contract = forward.contract
        for operand in contracts[0].each(INPUT):
            if problem := _problem_in_taking(operand, forward):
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


def _problem_in_taking(operand: Operand, forward: Kernel) -> str | None:
    own: Contract = forward.contract
    name, known = operand.name, own.names()
    inputs = {each.name: each for each in own.each(INPUT)}
    results = [each.name for each in own.each(OUTPUT)] + _written(forward)
    if _tells_layout(name, own):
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
        f"which is no array, argument or size of {forward.family}, nor the gradient of "
        f"an output{cure}"
    )


def _tells_layout(name: str, contract: Contract) -> bool:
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
    return [
        operand.name
        for operand in kernel.contract.each(INPUT)
        if not operand.const
        and (
            mapped_arrays(kernel.contract.lets).get(operand.name)
            or any(not pointer.const for pointer in pointers_to(operand.name, kernel))
        )
    ]
