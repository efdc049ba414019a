"""Works out what a call would do, without running it, for `k.explain(...)`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import name_of
from ..arrays.readers import library_of
from ..backends.protocol import Backend
from ..contracts.binding import Binding
from ..contracts.evaluator import Slice
from ..contracts.sizes import Sizes
from ..errors import Refusal
from ..modules.build import Overload
from ..schema.contracts import Operand
from ..schema.description import Dimensions
from ..types.signature import Args, Kwargs
from .function import Function
from .rehearsal import Rehearsal, rehearse, with_limits


class Explanation(NamedTuple):
    """What a call would run and return. `explain` gives one, and it prints as a table.

    Attributes:
        kernel: The kernel that would run. For a family, this is the chosen member.
        grid: The launch's grid.
        block: The launch's block.
        cluster: The launch's cluster, or None if it has no clusters.
        shared: The bytes of dynamic shared memory in each block.
        values: The value of each size and each `@let` name of the contract.
        outputs: The shape and dtype of each output, by name.
        copied: The inputs that would be copied first, because the kernel cannot index
            their layout, or because they overlap an array that it writes.

    Example:
        ```python
        told = rows.reverse.explain(np.zeros((5, 65), "float32"))
        assert told.values == {"rows": 5, "cols": 65}
        assert told.outputs == {"out": ((5, 65), "float32")}
        ```
    """

    kernel: Any
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions | None
    shared: int
    values: dict[str, Any]
    outputs: dict[str, tuple[tuple[int, ...], str | None]]
    copied: tuple[str, ...]

    def __repr__(self) -> str:
        params = ", ".join(f"{ctype} {name}" for name, ctype in self.kernel.params)
        rows: list[tuple[str, object]] = [("kernel", f"{self.kernel.name}({params})")]
        rows += [
            (name, getattr(self, name))
            for name in ("grid", "block", "cluster", "shared")
        ]
        return _table([*rows, *_call_rows(self)])


class StepsExplanation(NamedTuple):
    """What a function of steps would run and return. It prints a row for each step.

    Attributes:
        steps: For each step, its `@run` line, and the explanation of its call. That is
            None for a step that only copies an array.
        values: The value of each size and each `@let` name of the function's contract.
        outputs: The shape and dtype of each output, by name.
        copied: The inputs that would be copied first, because they overlap an array
            that a step writes.

    Example:
        ```python
        told = sums.row_sums.explain(np.zeros((5, 200), "float32"))
        assert [each.grid for _, each in told.steps] == [(1, 1, 1), (1, 1, 1)]
        ```
    """

    steps: tuple[tuple[str, "Explanation | StepsExplanation | None"], ...]
    values: dict[str, Any]
    outputs: dict[str, tuple[tuple[int, ...], str | None]]
    copied: tuple[str, ...]

    def __repr__(self) -> str:
        return _table([*_step_rows(self, ""), *_call_rows(self)])


def _step_rows(told: StepsExplanation, outer: str) -> Iterator[tuple[str, object]]:
    for number, (text, step) in enumerate(told.steps, 1):
        row = text.removeprefix("@run").strip()
        if isinstance(step, Explanation):
            row += f": {step.kernel.name}, grid {step.grid}, block {step.block}"
            row += "".join(f", copies {name}" for name in step.copied)
        yield f"step {outer}{number}", row if step else f"{row}: a copy"
        if isinstance(step, StepsExplanation):
            yield from _step_rows(step, f"{outer}{number}.")


def _call_rows(told: Explanation | StepsExplanation) -> Iterator[tuple[str, object]]:
    yield from told.values.items()
    yield from ((name, "is copied") for name in told.copied)
    yield from ((f"-> {n}", f"{s} {dtype}") for n, (s, dtype) in told.outputs.items())


def _table(rows: list[tuple[str, object]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)


def explain(
    function: Function, args: Args, kwargs: Kwargs, kernel_of: Callable[[Overload], Any]
) -> Explanation | StepsExplanation:
    """Check a call without running it.

    `kernel_of` returns the public `Kernel` of an overload.
    """
    reader = partial(_read_any, function.dispatcher.build.backend)
    call = function.read(args, kwargs, None, reader)
    if twin := function.deterministic_twin(call):
        return explain(twin, args, kwargs, kernel_of)
    return _explained(rehearse(function, call, None, with_limits), kernel_of)


def _explained(
    rehearsal: Rehearsal, kernel_of: Callable[[Overload], Any]
) -> Explanation | StepsExplanation:
    sizes, member = rehearsal.sizes, rehearsal.sizes.member
    if isinstance(sizes, Binding):
        types = {n: (tuple(a.shape), a.dtype) for n, a in sizes.arrays.items()}
        types |= sizes.made
    else:
        types = {n: (tuple(a.shape), a.dtype) for n, a in rehearsal.given.items()}
    names = [each.name for each in member.outputs if not sizes.is_absent(each)]
    outputs = {name: types[name] for name in names if name in types}
    if not isinstance(sizes, Binding):
        steps = tuple(
            (step.text, inner and _explained(inner, kernel_of))
            for step, inner in rehearsal.steps
        )
        return StepsExplanation(steps, _values(sizes), outputs, tuple(sizes.copied))
    config = sizes.config
    return Explanation(
        kernel_of(member.overload),
        config.grid,
        config.block,
        config.cluster or member.overload.info.needs.cluster,
        config.shared or 0,
        _values(sizes),
        outputs,
        tuple(sizes.copied),
    )


def _values(sizes: Sizes) -> dict[str, Any]:
    """Return the sizes and `@let` values, with each array given by its name."""

    def shown(value: object) -> object:
        if isinstance(value, Slice):
            return f"{value.name}[{value.position}]"
        return value.name if isinstance(value, Operand) else value

    names = *sizes.sizes, *sizes.member.contract.lets
    return {name: shown(sizes.lookup(name)) for name in names}


def _read_any(backend: Backend, value: object) -> Array | None:
    """Describe any array, even one that no kernel could reach, like a meta tensor."""
    with suppress(Refusal, BufferError):
        if array := backend.read(value):
            return array
    library = library_of(type(value))
    if library and (array := library.read_layout(value)):
        return array
    is_scalar = type(value).__module__ == "numpy"  # NumPy's arrays were read above.
    if is_scalar or not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return None
    return Array.abstract(name_of("an array", value.dtype), tuple(value.shape))
