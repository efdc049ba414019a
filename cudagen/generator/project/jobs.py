"""A job: a recipe with its targets and its compiler."""

from typing import Generic, NamedTuple, TypeVar, cast

from ...runtime.schema.targets import Target
from .labels import TORCH, Labels
from .language import Compiler, TargetCompiler
from .recipes import Recipe
from .torch_headers import TorchHeaders, find_torch

Targets = tuple[Target, ...]


AnyCompiler = TypeVar("AnyCompiler", bound=Compiler, covariant=True)


class Job(NamedTuple, Generic[AnyCompiler]):
    recipe: Recipe
    targets: Targets
    compiler: AnyCompiler
    labels: Labels  # the recipe's, and the compiler's
    torch: TorchHeaders | None = None  # if `include` has it

    @staticmethod
    def of(recipe: Recipe, targets: Targets, compiler: Compiler) -> "Job[Compiler]":
        for target in targets:
            cast(TargetCompiler, compiler).require(target)
        labels = recipe.labels.with_toolkit(compiler.folders)
        if torch := find_torch(labels.includes):
            labels = labels.with_toolkit({TORCH: torch.folder.as_posix()})
        return Job(recipe, targets, compiler, labels, torch)
