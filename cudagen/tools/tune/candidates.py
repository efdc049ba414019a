"""Lists the combinations of a `@tune` line's values, and compiles them.

Each template instance is built as a module of its own, so that it can fail alone.
"""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from ...generator.builder import instances
from ...generator.project.inputs import Files
from ...generator.project.labels import Labels
from ...generator.project.recipes import Compiler, Job
from ...generator.project.settings import Settings
from ...generator.report import Report
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.evaluator import Evaluator
from ...runtime.modules.build import Build, Overload
from ...runtime.schema.contracts import Value, terms_of, text_of
from ...runtime.schema.description import Description
from ...runtime.schema.targets import Target
from ..compile.artifact import Artifact, CompileError, build_each
from ..compile.instances import named_instances, with_only
from ..compile.request import Request, compiler_settings, request_for
from ..origin import Origin
from ..sandbox.code import Code, Runnable
from . import comparison
from .report import Outcome, Values

MOST_COMBINATIONS = 1000

# `@require` may rule out nearly everything, so sampling must give up at some point.
_DRAWS_PER_CANDIDATE = 100
_FIRST_ERROR = re.compile(r"\b(?:error|fatal)\b[^:\n]*: (?!it does not build)(.+)")


class Combination(NamedTuple):
    """One value for each tuned name."""

    values: Values
    broken_requirement: str  # the text of a `@require` that rules it out, or ""


def combinations(binding: Binding, budget: int | None) -> list[Combination]:
    """Return the combinations to consider for a call, in the `@tune` line's order.

    With a budget, draw at random until that many are allowed by `@require`. The sample
    is the same in every run.
    """
    tunes = binding.member.contract.tunes
    total = prod(map(len, tunes.values()))
    if budget is None and total > MOST_COMBINATIONS:
        raise ValueError(
            f"{binding.display_name}: @tune gives {total:,} combinations, and the limit"
            f" is {MOST_COMBINATIONS:,}. List fewer values, or pass budget= for how"
            " many to try"
        )
    wanted = total if budget is None else budget
    most_draws = wanted * _DRAWS_PER_CANDIDATE
    found, allowed = {}, 0
    for index in range(total) if wanted >= total else _sample(total, most_draws):
        values = _combination_at(index, tunes)
        found[index] = Combination(values, _broken_requirement(binding, values))
        if not found[index].broken_requirement:
            allowed += 1
        if allowed == wanted:
            break
    return [found[index] for index in sorted(found)]


def _sample(total: int, most: int) -> Iterator[int]:
    """Yield distinct numbers below `total`, which is too big for `random.sample`."""
    generator, seen = random.Random(0), set[int]()
    while len(seen) < min(total, most):
        index = generator.randrange(total)
        if index not in seen:
            seen.add(index)
            yield index


def _combination_at(index: int, tunes: Mapping[str, Sequence[Value]]) -> Values:
    """Return the combination that `itertools.product` would give at this index."""
    chosen = {}
    for name, options in reversed(list(tunes.items())):
        index, place = divmod(index, len(options))
        chosen[name] = options[place]
    return {name: chosen[name] for name in tunes}


def _broken_requirement(binding: Binding, values: Values) -> str:
    """Return a `@require` that rules these values out before any compile, or "".

    Only the call's arguments and sizes, and the tuned numbers, count as known. A C++
    constant does not, since it may depend on the instance.
    """
    contract = binding.member.contract
    known: dict[Any, Any] = {name: binding.lookup(name) for name in binding.given}
    known |= binding.sizes
    known |= {name: v for name, v in values.items() if not isinstance(v, str)}
    # Answer the questions about arrays, such as `aligned(x, 4 * ITEMS)`.
    for term in terms_of(["and", *contract.requires, *contract.lets.values()]):
        if isinstance(term, list) and term[1] in binding.arrays:
            question, array, *rest = term
            argument = Evaluator("", {}, known).value_if_known(
                rest[0] if rest else None
            )
            answer = binding.value_if_known([question, array, argument])
            known[question, array, argument] = answer
    evaluator = Evaluator(binding.display_name, contract.lets, known)
    for requirement in contract.requires:
        holds = evaluator.value_if_known(requirement)
        if holds is not None and not holds:
            return text_of(requirement)
    return ""


class Candidates(NamedTuple):
    """The combinations that compiled, baseline first, and those that did not."""

    values: list[Values]
    compiled: list[Runnable]  # one for each of `values`
    failed: list[Outcome]
    comparison_kernels: Artifact


def build(
    origin: Origin,
    overload: Overload,
    target: Target,
    wanted: Sequence[Values],
    report: Report,
) -> Candidates:
    """Compile each of `wanted`. Raise if the first, which is the baseline, fails."""
    contract, module = overload.contract, overload.build
    assert contract
    names = [instances.instance_of(overload.name, contract, each) for each in wanted]
    # Combinations with the same template arguments share one build.
    requests = {
        name: _InstanceRequest(
            origin, target, module.description, contract.source, name
        )
        for name in names
    }
    comparison_kernels, *results = build_each(
        [_comparison_request(origin, target), *requests.values()], report
    )
    if isinstance(comparison_kernels, CompileError):
        raise comparison_kernels
    result_of = dict(zip(requests, results, strict=True))

    found = Candidates([], [], [], comparison_kernels)
    for name, values in zip(names, wanted, strict=True):
        result = result_of[name]
        if isinstance(result, Artifact):
            lets = {n: value for n, value in values.items() if n in contract.lets}
            found.values.append(values)
            found.compiled.append(
                Runnable(
                    _code_of(result, module), ("name", name), overload.info.symbol, lets
                )
            )
        elif found.values:
            problem = f"does not compile: {_first_error(result)}"
            found.failed.append(Outcome(values, None, problem))
        else:
            raise result
    return found


def _code_of(artifact: Artifact, module: Build) -> Code:
    exports = artifact.exports
    structs = tuple(each.name for each in exports if each.kind == "struct")
    enums = tuple(
        (each.name, tuple((name, value) for name, value in each.enumerators))
        for each in exports
        if each.kind == "enum"
    )
    return Code(
        module.display_name, artifact.description, artifact.images, structs, enums
    )


def _comparison_request(origin: Origin, target: Target) -> Request:
    """Request the comparison kernels, with the compiler that built the module."""
    own = origin.job.recipe.settings
    settings = Settings(arch=(str(target),), min_driver=own.min_driver)
    settings = settings.overlaid(dict(compiler_settings(own)))
    return request_for(comparison.SOURCE, {})._replace(settings=settings)


class _InstanceRequest(NamedTuple):
    """A `Buildable` for one instance, plus the instances that contracts name."""

    origin: Origin
    target: Target
    description: Description
    source: int  # which of the module's sources defines the kernel
    name: str

    def job(self, report: Report) -> Job[Compiler]:
        def trimmed(settings: Settings) -> Settings:
            return with_only(settings, named_instances(settings, self.description))

        recipe = self.origin.job.recipe
        recipe = recipe._replace(
            settings=trimmed(recipe.settings),
            per_source=tuple(map(trimmed, recipe.per_source)),
            is_open=True,
            tuned=None,
        )
        if "<" in self.name:
            recipe = instances.with_instances(recipe, [(self.source, self.name)])
        return self.origin.job._replace(recipe=recipe, targets=(self.target,))

    def files(self) -> Files:
        return self.origin.files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return self.origin.expanded(diagnostics, labels)


def _first_error(error: CompileError) -> str:
    found = _FIRST_ERROR.search(str(error))
    return found[1] if found else str(error).partition("\n")[0]
