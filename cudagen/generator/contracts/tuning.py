"""Checks a contract's `@tune` lines.

A tuned name is either a template parameter, for which each value is a separate
instance, or a plain number that only the contract uses, such as a block size.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from ...runtime.errors import suggest
from ...runtime.schema.contracts import OUTPUT, Contract
from .expressions import names_in
from .mistakes import Mistakes
from .parser import Draft


def with_tuned_names(
    draft: Draft, template: Sequence[str], mistakes: Mistakes
) -> Draft:
    """Add a `@let` for each tuned name outside `template`, set to its first value."""
    new = {name: draft.tunes[name] for name in draft.tunes if name not in template}
    for name, values in new.items():
        if any(isinstance(value, str) for value in values):
            cure = suggest(name, template) or ". Write numbers"
            problem = f"{name} is not a template parameter, so it takes only numbers"
            mistakes.add(draft.lines[name], problem + cure)
    defaults = {name: values[0] for name, values in new.items()}
    numbers = {name: 0 if isinstance(v, str) else v for name, v in defaults.items()}
    return replace(draft, lets=draft.lets | numbers, template=template)


def refuse_tuned_constant(draft: Draft, name: str, mistakes: Mistakes) -> None:
    """Report a tuned name that the source defines as an ordinary constant."""
    mistakes.add(
        draft.lines[name],
        f"{name} is not a template parameter but a constant, so the kernel would not"
        " see its tuned value. Make it a template parameter",
    )


def check_tuned_names(
    draft: Draft, contract: Contract, kept: Collection[str], mistakes: Mistakes
) -> None:
    """Report tuned names that are unused, or that would change a call's results.

    `kept` are the names that the backward kernels take from the forward call.
    """
    used = {name for _, each in draft.uses for name in names_in(each)}
    used |= {name for _, name in contract.fills if isinstance(name, str)}
    for name in draft.tunes.keys() - used - {*draft.template}:
        cure = suggest(name, draft.template) or ". Use it, or remove it"
        problem = f"{name} is not a template parameter, and no other line uses it"
        mistakes.add(draft.lines[name], problem + cure)
    for name in contract.names():
        operand = draft.operands.get(name)
        if name in kept or (operand and operand.role == OUTPUT):
            parts = [*(operand.shape or ()), operand.dtype] if operand else [name]
            for tuned in draft.tunes.keys() & _dependencies(parts, draft):
                mistakes.add(
                    draft.lines[name],
                    f"{name} depends on the tuned {tuned}, but all candidates must give"
                    f" callers and backward kernels the same result. Take {tuned} out"
                    " of @tune, or use the largest size that any candidate needs",
                )


def _dependencies(expressions: list[object], draft: Draft) -> set[str]:
    """Return every word that the expressions depend on, directly or not."""
    words: set[str] = set()
    for expression in expressions:
        for name in names_in(expression):
            # This also finds the words within cpp("...").
            found = set(re.findall(r"\w+", name)) - words
            words |= found
            for word in found:
                expressions += _sources_of(word, draft)
    return words


def _sources_of(name: str, draft: Draft) -> Sequence[object]:
    """Return the expressions from which a name's value is computed."""
    # MAX_BLOCKS depends on the launch's shape and on the instance's registers.
    if name == "MAX_BLOCKS":
        launch = draft.launch
        lines = (launch.get(tag, ()) for tag in ("block", "shared", "cluster"))
        return [*chain(*lines), *draft.template]
    if name == "MAX_CLUSTER_BLOCKS":
        return [*draft.template]
    if name in draft.operands:
        return draft.operands[name].default
    return [draft.lets[name]] if name in draft.lets else []
