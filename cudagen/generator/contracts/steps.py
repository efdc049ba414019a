"""Links *composites*: functions that have `@run` lines, and no kernel of their own.

A composite goes through the build as a `Kernel` with no symbol. For each step in turn:

1. Find the function that it calls, linking that first if it is a composite too.
2. Match its arguments and results to that function's `@call` line.
3. Check that each argument exists by then, and is of the right kind and rank.
4. Note which arrays it may write, and the types of the scalars that it is passed.

Sizes and dtypes are checked at each call, since every step picks its own member.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...runtime.errors import counted, suggest
from ...runtime.schema.contracts import (
    DEVICE_NAMES,
    INPUT,
    OUTPUT,
    Contract,
    Expression,
    Operand,
    Step,
    names_behind,
    original_name,
    passed_on,
    starred,
    text_of,
)
from ...runtime.schema.description import Needs
from ..model.module import Constant, Fields, Kernel, Type, by_family
from ..project.recipes import MAY_BE_ABSENT
from .checks import check_batch, inplace_pairs, is_written
from .comments import as_doc, documented
from .expressions import has_slice, names_in, walk
from .families import contracts_of, find_function
from .kinds import ARRAY, DTYPE, NONE, NUMBER, TUPLE, Kinds
from .linking import contract_of
from .mistakes import Line, MistakeError, Mistakes
from .names import check_names
from .parser import DROPPED, FUNCTION_NAME, Draft, Run
from .tags import LAUNCH

_IN_A_STEP = "Put it in the contract of a step"


class Composite(NamedTuple):
    """A parsed composite, whose steps are not yet resolved."""

    lines: Sequence[Line]
    draft: Draft
    constants: Mapping[str, Constant]
    key: str = ""  # its key in the setting `contracts`, or "" if it is in a comment

    @property
    def name(self) -> str:
        return self.key.removeprefix(MAY_BE_ABSENT) or self.draft.function


class _Rank(NamedTuple):
    """An array's number of axes: `fixed`, plus those of the starred size `star`."""

    fixed: int
    star: str = ""

    @classmethod
    def of(cls, operand: Operand) -> "_Rank | None":
        if operand.shape is None:
            return None
        stars = [axis[1] for axis in operand.shape if starred(axis)]
        return cls(len(operand.shape) - len(stars), *stars)

    def may_equal(self, other: "_Rank") -> bool:
        """Return whether the two can be equal, if their stars are unrelated."""
        return (self.fixed >= other.fixed or bool(self.star)) and (
            other.fixed >= self.fixed or bool(other.star)
        )

    def __str__(self) -> str:
        axes = "1 axis" if self.fixed == 1 else f"{self.fixed} axes"
        return f"{axes} beside *{self.star}" if self.star else axes


def link_composites(
    composites: Sequence[Composite], kernels: Sequence[Kernel], mistakes: Mistakes
) -> list[tuple[Kernel, Draft]]:
    """Return each composite, with its contract and its draft, or raise `BuildError`."""
    keys = {each.name for each in composites if each.key}
    known = {kernel.family.rpartition("::")[2] for kernel in kernels}
    composites = [
        each
        for each in composites
        if (each.key or each.name not in keys) and _applies(each, known, composites)
    ]
    module = _Module(composites, kernels, mistakes)
    linked = [(module.members(each.name), each.draft) for each in composites]
    mistakes.raise_any()
    return [(members[0], draft) for members, draft in linked]


def _applies(
    composite: Composite, kernels: Collection[str], others: Sequence[Composite]
) -> bool:
    """Return whether a composite belongs in this module.

    If it comes from a settings table that several files share, it belongs only if it
    runs one of this module's kernels, or no kernel at all.
    """
    if not composite.key.startswith(MAY_BE_ABSENT):
        return True
    pending, named = [composite], {each.name: each for each in others}
    called: set[str] = set()
    for each in pending:
        names = {run.function for run in each.draft.runs if run.function} - called
        called |= names
        pending += [named[name] for name in names if name in named]
    own = {name.rpartition("::")[2] for name in called - named.keys()}
    return not own or not own.isdisjoint(kernels)


class _Module:
    """The functions of one module. A composite is linked when it is first asked for."""

    def __init__(
        self,
        composites: Sequence[Composite],
        kernels: Sequence[Kernel],
        mistakes: Mistakes,
    ) -> None:
        self.mistakes, self._families = mistakes, by_family(kernels)
        self._composites: dict[str, Composite] = {}
        self._open: list[str] = []  # the composites that are being linked
        for composite in composites:
            draft = composite.draft
            with mistakes.on(draft.lines.get("@function", draft.call)):
                self._add(composite)
        self.names = [*self._families, *self._composites]

    def _add(self, composite: Composite) -> None:
        name, stated = composite.name, composite.draft.function
        if not name:
            raise MistakeError(
                "a contract with @run lines needs a name. Add `@function name`"
            )
        if not re.fullmatch(FUNCTION_NAME, name):
            raise MistakeError(f"`{name}` is not a name. Write `@function name`")
        if stated not in ("", name):
            raise MistakeError(f"its key already names it {name}. Remove @function")
        if name in self._families or name in self._composites:
            raise MistakeError(
                f"this module already has a kernel or function {name}. Rename one"
            )
        self._composites[name] = composite

    def members(self, name: str) -> list[Kernel]:
        """Return a function's members, or [] if it is a composite with mistakes."""
        if name in self._open:
            cycle = " runs ".join([*self._open[self._open.index(name) :], name])
            raise MistakeError(
                f"a function cannot run itself, but {cycle}. Remove this"
            )
        if name not in self._families and name in self._composites:
            self._open.append(name)
            self._families[name] = _Linker(self._composites[name], self).link()
            self._open.pop()
        return self._families.get(name, [])


class _Linker:
    """Links one composite."""

    def __init__(self, composite: Composite, module: _Module) -> None:
        self._composite, self._module, self._mistakes = (
            composite,
            module,
            module.mistakes,
        )
        self._draft = draft = replace(
            composite.draft, operands=dict(composite.draft.operands)
        )
        self._kernel = Kernel(
            composite.name, "", (), Needs(), constants=composite.constants
        )
        inputs = (each for each in draft.operands.values() if each.role == INPUT)
        # The inputs, and the results of the steps that are linked so far.
        self._ranks = {each.name: _Rank.of(each) for each in inputs}
        self._written: set[str] = set()
        # For each scalar input, the types of the parameters that it is passed to.
        self._types: dict[str, list[Type]] = {}

    def link(self) -> list[Kernel]:
        draft, mistakes, kernel = self._draft, self._mistakes, self._kernel
        before = mistakes.count
        self._refuse_what_needs_a_kernel()
        check_names(draft, kernel, mistakes)
        check_batch(draft, kernel, mistakes)
        copies = [
            Run(draft.call, [n], "", [each], {}) for n, each in draft.copies.items()
        ]
        runs, steps = [*copies, *draft.runs], []
        for run in runs if mistakes.count == before else ():
            with mistakes.on(run.line):
                steps.append(self._call(run) if run.function else self._copy(run))
            self._ranks = dict.fromkeys(run.results) | self._ranks
        if len(steps) < len(runs) or not all(steps):
            return []
        Kinds(draft, kernel.constants).check_lines(mistakes)
        self._check_operands()
        if mistakes.count > before:
            return []
        return [self._finished([step for step in steps if step])]

    def _refuse_what_needs_a_kernel(self) -> None:
        draft, add = self._draft, self._mistakes.add
        for name, line in draft.lines.items():
            if name[1:] in LAUNCH or name in draft.tunes or "." in name:
                add(line, f"a function of steps has no kernel for this. {_IN_A_STEP}")
            elif line.text.startswith("@scratch"):
                add(line, "a step's result is scratch already. Remove this")
        for operand in draft.operands.values():
            if operand.role == OUTPUT and draft.batch and operand.shape is None:
                add(
                    draft.call, f"@batch needs the shape of {operand.name}. Give it one"
                )
            if operand.role == OUTPUT and operand.default and not operand.is_optional:
                add(draft.call, f"only a step can fill {operand.name}. {_IN_A_STEP}")
        results = [name for name, each in draft.operands.items() if each.role != INPUT]
        for line, expression in draft.uses:
            for name in set(names_in(expression)).intersection(DEVICE_NAMES):
                add(line, f"only a kernel has {name}. {_IN_A_STEP}")
            for operator, array, *_ in walk(expression):
                is_result = array in results
                if operator in ("stride", "tensor_map"):
                    add(
                        line,
                        f"a step may get a copy, with its own {operator}. {_IN_A_STEP}",
                    )
                elif operator in ("dtype", "aligned") and is_result:
                    add(
                        line, f"only an input has a known {operator} here. {_IN_A_STEP}"
                    )

    def _check_operands(self) -> None:
        draft = self._draft
        used = {name for _, expression in draft.uses for name in names_in(expression)}
        for name, operand in draft.operands.items():
            with self._mistakes.on(draft.call):
                if name not in self._ranks:
                    raise MistakeError(
                        f"no step gives the output {name}. Add `@run {name} = ...`"
                    )
                if operand.role == INPUT and not (name in used or operand.shape):
                    raise MistakeError(
                        f"no step takes {name}. Pass it on, or remove it"
                    )
                if operand.const and name in self._written:
                    raise MistakeError(
                        f"{name} is const, but a step may write it. If the step only "
                        "reads it, mark it const in that step's @call too"
                    )

    def _finished(self, steps: Sequence[Step]) -> Kernel:
        composite, draft = self._composite, self._draft
        for name, operand in draft.operands.items():
            if operand.role == INPUT and operand.is_array:
                draft.operands[name] = operand._replace(const=name not in self._written)
        params = self._parameters()
        contract = contract_of(draft)._replace(
            copies={},
            fills=[((index,), name) for index, (name, _, _) in enumerate(params)],
            steps=[
                step._replace(may_be_skipped=self._is_skippable(step, steps))
                for step in steps
            ],
        )
        doc = (
            documented("", draft, composite.lines)
            if composite.key
            else as_doc(composite.lines)
        )
        kernel = replace(self._kernel, params=params, contract=contract, doc=doc)
        pairs = inplace_pairs(draft, kernel, False, self._mistakes)
        return replace(kernel, contract=contract._replace(inplace=pairs))

    def _is_skippable(self, step: Step, steps: Sequence[Step]) -> bool:
        source = None if step.function else step.arguments[""]
        operand = self._draft.operands.get(source) if isinstance(source, str) else None
        arguments = ["and", *(a for each in steps for a in each.arguments.values())]
        is_used = step.results.get("") in names_behind(arguments, self._draft.lets)
        return bool(operand and operand.role == INPUT and operand.const and not is_used)

    def _parameters(self) -> Fields:
        """Return the scalar inputs whose steps agree on their type, or on its kind."""
        params, offset = [], 0
        for name, types in self._types.items():
            kinds = {each.kind for each in types}
            if len(set(types)) == 1 or kinds in ({"float"}, {"int"}):
                widest = max(types, key=lambda each: (each.size, bool(each.signed)))
                params.append((name, widest, offset))
                offset += widest.size
        return tuple(params)

    # One step

    def _copy(self, run: Run) -> Step:
        (name,), (source,) = run.results, run.args
        self._check_array(source, Operand(name, name, is_array=True), "a copy")
        self._give(name, self._rank_of(source))
        return self._step(run, "", {"": source}, {"": name})

    def _call(self, run: Run) -> Step | None:
        """Link a step. Return None if its function has mistakes of its own."""
        name = find_function(run.function, self._composite.name, self._module.names)
        if not (family := self._module.members(name)):
            return None
        contracts = contracts_of(name, family)
        members = [each for each in family if each.contract]
        orders = {
            tuple(o.name for o in c.operands if o.role in (INPUT, OUTPUT))
            for c in contracts
        }
        if len(orders) > 1:
            raise MistakeError(
                f"the members of {name} differ in @call. Give them one order"
            )
        arguments = _matched(run, name, contracts[0])
        outputs = [o.name for o in contracts[0].each(OUTPUT) if o.name not in arguments]
        if len(run.results) != len(outputs):
            listed = ", ".join(outputs) or "nothing"
            raise MistakeError(
                f"{name} gives {listed}, but this line names "
                f"{counted(len(run.results), 'result')}. Name each, or write {DROPPED} "
                "for one that is not wanted"
            )
        for own, expression in arguments.items():
            self._check_argument(name, own, expression, members)
        ranks = self._result_ranks(name, arguments, contracts)
        pairs = zip(outputs, run.results, strict=True)
        results = {own: each for own, each in pairs if each != DROPPED}
        for own, each in results.items():
            self._give(each, ranks[own])
        return self._step(run, name, arguments, results)

    def _step(
        self,
        run: Run,
        function: str,
        arguments: dict[str, Expression],
        results: dict[str, str],
    ) -> Step:
        lets = self._draft.lets
        plain = {
            own: original_name(each, lets) if isinstance(each, str) else each
            for own, each in arguments.items()
        }
        # Record no line number from the settings, as it can change without a rebuild.
        file, number = run.line.position
        place = "" if self._composite.key else f"{Path(file).name}:{number}"
        return Step(run.line.text, function, plain, results, place)

    def _check_argument(
        self, function: str, own: str, expression: Expression, members: Sequence[Kernel]
    ) -> None:
        takers = [
            (o, m) for m in members for o in m.known_contract.operands if o.name == own
        ]
        operands = [operand for operand, _ in takers]
        arrays = [each for each in operands if each.is_array]
        if arrays and len(arrays) == len(operands):
            self._accept_as_array(expression)
        kind = Kinds(self._draft, self._kernel.constants).of(expression)
        if arrays and kind in (ARRAY, NONE):
            self._check_array(expression, arrays[0], function)
            if any(is_written(operand, member) for operand, member in takers):
                self._note_written(expression, function)
            return
        scalars = [each for each in operands if not each.is_array]
        kinds = [NUMBER, TUPLE, NONE] if scalars else [ARRAY] if arrays else [DTYPE]
        if kind not in kinds or kind == TUPLE:
            raise MistakeError(
                f"`{text_of(expression)}` is {kind}, but {function} takes {kinds[0]} "
                f"for {own}. Pass it one"
            )
        name = isinstance(expression, str) and original_name(
            expression, self._draft.lets
        )
        if name and name in self._draft.operands:
            types = (t for m in members for t in m.operand_types().get(own, ()))
            self._types.setdefault(name, []).extend(
                t for t in types if t.kind != "pointer"
            )

    def _accept_as_array(self, expression: Expression) -> None:
        """Treat a shapeless input as an array, since a step takes it as one."""
        operands = self._draft.operands
        for name in passed_on(expression, self._draft.lets):
            operand = operands.get(name)
            is_size = any(name in each.axis_names() for each in operands.values())
            if operand and not is_size and (operand.is_optional or not operand.default):
                operands[name] = operand._replace(is_array=True)

    def _check_array(self, expression: Expression, wanted: Operand, taker: str) -> None:
        draft = self._draft
        names = [n for n in passed_on(expression, draft.lets) if n in draft.operands]
        for name in names:
            if name not in self._ranks:
                raise MistakeError(
                    f"{name} is not known yet; move its step above this line"
                )
        operands = [draft.operands[name] for name in names]
        if not all(each.is_array for each in operands):
            raise MistakeError(
                f"`{text_of(expression)}` is not an array. Give it a shape"
            )
        is_named = isinstance(expression, str) and (
            original_name(expression, draft.lets) in names
        )
        for operand in () if is_named else operands:
            # In an expression, an optional output is None unless the caller wants it.
            if operand.role == OUTPUT and operand.is_optional:
                raise MistakeError(
                    f"{operand.name} is an optional output, so `{text_of(expression)}` "
                    "would depend on whether the caller asks for it. Pass it by name"
                )
        may_be_none = not names or any(
            o.role == INPUT and o.is_optional for o in operands
        )
        is_choice = len(names) > 1
        if may_be_none and not is_choice and not wanted.is_optional:
            raise MistakeError(
                f"`{text_of(expression)}` may be None, but {taker} needs an array. "
                "Make the two agree"
            )

    def _note_written(self, expression: Expression, function: str) -> None:
        if has_slice(expression, self._draft.lets):
            raise MistakeError(
                f"{function} may write the slice `{text_of(expression)}`. Pass the "
                "whole array, and slice it with a @let in that contract"
            )
        self._written.update(passed_on(expression, self._draft.lets))

    def _rank_of(self, expression: Expression) -> _Rank | None:
        match expression:
            case ["quoted", _, inner]:
                return self._rank_of(inner)
            case ["slice", str(name), _] if rank := self._ranks.get(name):
                return rank._replace(fixed=rank.fixed - 1)
            case str(name) if name in self._draft.lets:
                return self._rank_of(self._draft.lets[name])
            case str(name):
                return self._ranks.get(name)
        return None

    def _result_ranks(
        self,
        function: str,
        arguments: Mapping[str, Expression],
        contracts: Sequence[Contract],
    ) -> dict[str, _Rank | None]:
        """Return the ranks of a step's outputs. Raise if no member takes its inputs."""
        given = {own: self._rank_of(each) for own, each in arguments.items()}
        found, problem = [], ""
        for contract in contracts:
            stars: dict[str, _Rank] = {}
            for operand in contract.operands:
                rank, wanted = given.get(operand.name), _Rank.of(operand)
                if rank and wanted and not rank.may_equal(wanted):
                    text = text_of(arguments[operand.name])
                    problem = f"`{text}` has {rank}, but {function} takes {operand}"
                    break
                if rank and wanted and wanted.star:
                    stars[wanted.star] = rank._replace(fixed=rank.fixed - wanted.fixed)
            else:
                found.append(
                    {o.name: _with_stars(o, stars) for o in contract.each(OUTPUT)}
                )
        if not found:
            raise MistakeError(f"{problem}. Give them as many axes")
        first, *others = found
        return first if all(each == first for each in others) else dict.fromkeys(first)

    def _give(self, name: str, rank: _Rank | None) -> None:
        operand = self._draft.operands[name]
        stated = _Rank.of(operand)
        if name in self._ranks:
            raise MistakeError(
                f"{name} has a value already. Give this one another name"
            )
        if (
            rank
            and stated
            and rank != stated
            and (rank.star == stated.star or not rank.may_equal(stated))
        ):
            raise MistakeError(
                f"this gives {name} {rank}, but @call says {operand}. Correct one"
            )
        self._ranks[name] = stated or rank


def _with_stars(output: Operand, stars: Mapping[str, _Rank]) -> _Rank | None:
    """Return the rank of a step's output, given what its starred sizes stand for."""
    rank = _Rank.of(output)
    if not (rank and rank.star):
        return rank
    group = stars.get(rank.star)
    return group and group._replace(fixed=group.fixed + rank.fixed)


def _matched(run: Run, function: str, contract: Contract) -> dict[str, Expression]:
    """Return a step's arguments by the names of its function's operands."""
    inputs = contract.each(INPUT)
    if len(run.args) > len(inputs):
        listed = ", ".join(each.name for each in inputs) or "nothing"
        raise MistakeError(
            f"{function} takes {listed}, but this line passes "
            f"{counted(len(run.args), 'argument')}. Remove the rest"
        )
    arguments = {
        each.name: value for each, value in zip(inputs, run.args, strict=False)
    }
    known = {o.name: o.name for o in (*inputs, *contract.each(OUTPUT))}
    known |= {o.keyword: o.name for o in inputs} | (
        {"dtype": "dtype"} if contract.takes_dtype else {}
    )
    for keyword, value in run.kwargs.items():
        if keyword not in known:
            cure = suggest(keyword, known) or ". Remove it"
            raise MistakeError(f"{function} has no parameter {keyword}{cure}")
        if known[keyword] in arguments:
            raise MistakeError(f"{function} gets {keyword} twice. Keep one")
        arguments[known[keyword]] = value
    if missing := [o.name for o in inputs if o.name not in arguments and not o.default]:
        raise MistakeError(f"{function} also needs {', '.join(missing)}. Pass it")
    return arguments
