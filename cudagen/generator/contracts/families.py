"""The parts of a contract that depend on other functions.

These are `dtype=`, `@backward`, `@deterministic`, and whether members agree on
`@autocast`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...runtime.errors import suggest
from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    SCRATCH,
    Contract,
    Operand,
    differentiated,
    original_name,
    parameters_of,
    passed_on,
    terms_of,
)
from ..model.module import Kernel, by_family
from .checks import is_written
from .mistakes import MistakeError, Mistakes
from .names import pointers_to
from .parser import Draft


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


def find_function(name: str, caller: str, known: Collection[str]) -> str:
    """Look a name up as C++ would, from the namespace of `caller` outwards.

    A `*` stands for the caller's own name. A name that only one namespace has is found
    from anywhere.
    """
    *scopes, own = caller.split("::")
    name = name.replace("*", own)
    for depth in reversed(range(len(scopes) + 1)):
        if (full := "::".join([*scopes[:depth], name])) in known:
            return full
    if len(elsewhere := [each for each in known if each.endswith(f"::{name}")]) == 1:
        return elsewhere[0]
    nearest = suggest(name, known) or ". Define or instantiate it"
    raise MistakeError(f"this module has no kernel {name}{nearest}")


def contracts_of(name: str, members: Sequence[Kernel]) -> list[Contract]:
    """Return a family's contracts. Raise if they name different inputs or outputs."""
    contracts = [each.contract for each in members if each.contract]
    if not contracts:
        raise MistakeError(f"{name} is not a function. Give it a contract")
    if len({_names_of(contract) for contract in contracts}) > 1:
        raise MistakeError(
            f"the members of {name} differ in @call. Give them the same names"
        )
    return contracts


def with_relations(
    kernels: Sequence[Kernel], drafts: Mapping[int, Draft], mistakes: Mistakes
) -> list[Kernel]:
    """Resolve each `@backward` and `@deterministic`. `drafts` is keyed by index."""
    relations, related = _Relations(kernels), list(kernels)
    policies: dict[str, str] = {}
    for index, draft in drafts.items():
        kernel, contract = kernels[index], kernels[index].known_contract
        if draft.backward:
            with mistakes.on(draft.lines["@backward"]):
                names = relations.backward(kernel, draft.backward)
                contract = contract._replace(backward=names)
        if draft.deterministic:
            with mistakes.on(draft.lines["@deterministic"]):
                name = relations.twin(kernel, draft, contract.backward)
                contract = contract._replace(deterministic=name)
        if (
            draft.autocast
            and policies.setdefault(kernel.family, draft.autocast) != draft.autocast
        ):
            problem = f"the members of {kernel.family} differ in @autocast. Keep one"
            mistakes.add(draft.lines["@autocast"], problem)
        related[index] = replace(kernel, contract=contract)
    families = by_family(related)
    for index, draft in drafts.items():
        twin = related[index].known_contract.deterministic
        if twin and related[index].family in _reachable(twin, families):
            problem = f"{twin} runs {related[index].family}, so it would run itself"
            mistakes.add(draft.lines["@deterministic"], f"{problem}. Name another")
    return related


def _reachable(name: str, families: Mapping[str, Sequence[Kernel]]) -> list[str]:
    """Return the functions that a call may run in deterministic mode."""
    found = [name]
    for each in found:
        for contract in filter(None, (member.contract for member in families[each])):
            names = {
                contract.deterministic,
                *(step.function for step in contract.steps),
            }
            found += names - {"", *found}
    return found


class _Relations:
    """Resolves and checks the lines that name another function of one module."""

    def __init__(self, kernels: Iterable[Kernel]) -> None:
        self._families = by_family(kernels)

    def twin(self, own: Kernel, draft: Draft, backward: Sequence[str]) -> str:
        """Return the full name of the function in a `@deterministic` line."""
        name = find_function(draft.deterministic, own.family, self._families)
        contracts_of(name, self._families[name])
        for member in (each for each in self._families[name] if each.contract):
            if _signature_of(member) != _signature_of(own):
                raise MistakeError(
                    f"{name} runs in the place of {own.family}, so give it the same "
                    "inputs, defaults and outputs, with the same names and ranks"
                )
            if more := set(_written(member)) - set(_written(own)):
                raise MistakeError(
                    f"{name} may write {min(more)}, but {own.family} only reads it. "
                    "Make it const"
                )
        scratch = {each.name for each in own.known_contract.each(SCRATCH)}
        for each in backward:
            for operand in contracts_of(each, self._families[each])[0].each(INPUT):
                if original_name(operand.name, draft.lets) in scratch:
                    raise MistakeError(
                        f"{each} takes the scratch array {operand.name}, which {name} "
                        "would not give it. Make it an output of both"
                    )
        return name

    def backward(self, forward: Kernel, written: Sequence[str]) -> list[str]:
        """Return the full names of the backward kernels that a `@backward` lists.

        Raises:
            MistakeError: A kernel is missing, or does not fit the forward one.
        """
        names = [find_function(n, forward.family, self._families) for n in written]
        givers: dict[str, str] = {}
        for name in names:
            for gradient in self._gradients(forward, name):
                if givers.setdefault(gradient, name) != name:
                    raise MistakeError(
                        f"{givers[gradient]} and {name} both give the gradient of "
                        f"{gradient}. Keep one"
                    )
        return list(dict.fromkeys(names))

    def _gradients(self, forward: Kernel, name: str) -> Iterator[str]:
        """Check a backward kernel, and yield the inputs whose gradients it gives."""
        contracts = contracts_of(name, self._families[name])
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
    """Return why the forward call cannot supply a backward kernel's input, or None."""
    own = forward.known_contract
    name, known = operand.name, own.names()
    inputs = {each.name: each for each in own.each(INPUT)}
    results = [each.name for each in own.each(OUTPUT)] + _written(forward)
    if _depends_on_layout(name, own):
        return (
            "which tells how an array lies in memory, but it may get a copy of that "
            f"array. Give it its own `@let {name}`"
        )
    arrays = {each.name for each in own.operands if each.is_array}
    original = original_name(name, own.lets)
    if original in own.lets and not arrays.isdisjoint(passed_on(name, own.lets)):
        return (
            "which is a slice or a choice of arrays. Take the arrays themselves, and "
            f"give it its own `@let {name}`"
        )
    is_optional = original in inputs and inputs[original].is_optional
    if is_optional and original in arrays and not operand.is_optional:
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


def _signature_of(kernel: Kernel) -> object:
    """Return what a caller sees of a function, apart from dtypes and sizes."""
    return [
        (str(each), each.operand.is_optional, len(each.operand.shape or ()))
        for each in parameters_of(kernel.known_contract)
        if each.operand
    ]


def _written(kernel: Kernel) -> list[str]:
    """Return the inputs that a kernel may write in place."""
    inputs = kernel.known_contract.each(INPUT)
    return [operand.name for operand in inputs if is_written(operand, kernel)]
