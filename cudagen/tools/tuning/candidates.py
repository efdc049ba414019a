"""Builds the candidates, each as a module of its own, so that one can fail alone."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...generator.builder import instances
from ...generator.project.inputs import Files
from ...generator.project.labels import Labels
from ...generator.project.recipes import Compiler, Job
from ...generator.project.settings import Settings
from ...generator.report import Report
from ...runtime.modules.build import Overload
from ...runtime.schema.description import Description
from ...runtime.schema.targets import Target
from ..compiling.building import build_each
from ..compiling.built import Built
from ..compiling.errors import CompileError
from ..compiling.instances import backward_instances, with_only
from ..compiling.requests import Request, request_for
from .bench import comparing
from .bench.case import Candidate
from .homes import Home
from .report import Outcome
from .space import Values


class Field(NamedTuple):
    """Those that compile, the untuned one first."""

    values: list[Values]
    candidates: list[Candidate]
    failed: list[Outcome]
    comparing: Built  # the kernels that compare results


def build(
    home: Home,
    member: Overload,
    target: Target,
    wanted: Sequence[Values],
    report: Report,
) -> Field:
    """Raises if the first of `wanted`, the default, does not compile."""
    contract, module = member.contract, member.build
    assert contract
    names = [instances.instance_of(member.name, contract, values) for values in wanted]
    added = {name: [(contract.source, name)] if "<" in name else [] for name in names}
    trials = (_Trial(home, target, module.description, each) for each in added.values())
    kernels, *results = build_each([_comparing(home, target), *trials], report)
    if not isinstance(kernels, Built):
        raise kernels
    field, built = Field([], [], [], kernels), dict(zip(added, results, strict=True))
    for name, values in zip(names, wanted, strict=True):
        if isinstance(result := built[name], Built):
            lets = {n: value for n, value in values.items() if n in contract.lets}
            candidate = Candidate(
                result, module.display_name, name, member.info.symbol, lets
            )
            field.candidates.append(candidate)
            field.values.append(values)
        elif not field.values:
            raise result
        else:
            problem = f"does not compile: {_first_error(result)}"
            field.failed.append(Outcome(values, None, problem))
    return field


def _comparing(home: Home, target: Target) -> Request:
    """By the module's own compiler, which is the only one known to be there."""
    recipe = home.job.recipe
    shared = *recipe.language.COMPILER_SETTINGS, "min_driver"
    chosen = {name: getattr(recipe.settings, name) for name in shared}
    settings = Settings(arch=(str(target),), **chosen)
    return request_for(comparing.SOURCE, {})._replace(settings=settings)


class _Trial(NamedTuple):
    """A `Buildable`: the module with one instance, and those that `@backward` needs."""

    home: Home
    target: Target
    description: Description
    added: Sequence[tuple[int, str]]  # the index of a source, and an instance

    def job(self, report: Report) -> Job[Compiler]:
        recipe = self.home.job.recipe

        def trimmed(own: Settings) -> Settings:
            return with_only(own, backward_instances(own, self.description))

        recipe = recipe._replace(
            settings=trimmed(recipe.settings),
            per_source=tuple(map(trimmed, recipe.per_source)),
            is_open=True,
            tuned=None,
        )
        recipe = instances.with_instances(recipe, self.added)
        return self.home.job._replace(recipe=recipe, targets=(self.target,))

    def files(self) -> Files:
        return self.home.files()

    def expanded(self, diagnostics: str, labels: Labels) -> str:
        return self.home.expanded(diagnostics, labels)


def _first_error(error: CompileError) -> str:
    found = re.search(
        r"\b(?:error|fatal)\b[^:\n]*: (?!it does not build)(.+)", str(error)
    )
    return found[1] if found else str(error).partition("\n")[0]
