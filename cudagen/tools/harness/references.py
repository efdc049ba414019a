"""Calls the user's reference with a call's arguments, and reads what it returns."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...runtime.arrays.readers import is_array
from ...runtime.arrays.views import unwrapped
from ...runtime.contracts.sizes import Sizes
from ...runtime.dispatch.calls import written
from ...runtime.errors import counted
from ...runtime.types.signature import Kwargs
from .arguments import cloned, with_arrays
from .comparing import Values, jitter, widened


class Reference:
    """The user's reference: a function that computes correct results with NumPy.

    It gets its arguments by name if each of its parameters is named in the contract,
    and otherwise by position. It need not take an optional argument, but calls that
    pass that argument are then not compared.

    Attributes:
        untaken: The optional arguments that it lacks, and that a skipped call passed.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        self._function, self._parameters = function, dict[str, inspect.Parameter]()
        self.untaken = set[str]()
        is_built_in = inspect.isroutine(function) and not hasattr(function, "__code__")
        if not (is_built_in or isinstance(function, np.ufunc)):
            self._parameters = dict(inspect.signature(function).parameters)

    def results(
        self,
        binding: Sizes,
        kwargs: Kwargs,
        is_widened: bool = False,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Values] | None:
        """Return the expected results by name, or None if the call must be skipped.

        With `is_widened`, the reference gets its floats as float64. With `rng`, they
        are also jittered.
        """

        def prepared(array: Any) -> Values:
            values = np.array(cloned(array))
            wide = widened(values) if is_widened else values
            return jitter(wide, rng, values.dtype) if rng else wide

        arguments = {}
        for operand in binding.member.inputs:
            if operand.keyword in kwargs:
                value = unwrapped(kwargs[operand.keyword])
                # A struct keeps its own dtypes.
                is_plain = isinstance(value, np.ndarray)
                arguments[operand.keyword] = (
                    prepared(value) if is_plain else with_arrays(value, cloned)
                )
            else:
                arguments[operand.keyword] = binding.lookup(operand.name)
        if not (call := self._call_for(binding, kwargs, arguments)):
            return None
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                returned = self._function(*call[0], **call[1])
        except Exception:
            is_empty = not all(all(array.shape) for array in binding.arrays.values())
            if is_widened or is_empty:  # e.g. NumPy's max of an empty array raises
                return None
            raise
        return _by_name(binding, returned, arguments)

    def _call_for(
        self, binding: Sizes, kwargs: Kwargs, arguments: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]] | None:
        """Return the reference's arguments, or None if it lacks one that was passed.

        1. If the contract names each of its required parameters, all go by name.
        2. Otherwise the required ones go by position, and any others by name.
        """
        parameters, inputs = self._parameters.values(), binding.member.inputs
        optional = {each.keyword for each in inputs if each.default}
        named = [
            p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        offered = dict(arguments)
        if (
            "dtype" in self._parameters
            and "dtype" not in offered
            and binding.member.outputs
        ):
            offered["dtype"] = kwargs.get("dtype") or binding.ask(
                "dtype", binding.member.outputs[0].name
            )
        needed = [p for p in named if p.default is p.empty]
        args, by_name = list[Any](), dict[str, Any]()
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        if (needed or takes_all) and all(
            p.name in offered and p.kind != p.POSITIONAL_ONLY for p in needed
        ):
            by_name = {
                k: v for k, v in offered.items() if takes_all or k in self._parameters
            }
            taken = set(by_name)
        else:
            # Do not pass an argument into an unrelated default, such as `axis=None`.
            count = max(
                sum(p.kind != p.KEYWORD_ONLY and p.name != "dtype" for p in needed),
                len(inputs) - len(optional),
            )
            args, taken = list(arguments.values())[:count], set(list(arguments)[:count])
            by_name = {
                k: v
                for k, v in offered.items()
                if k in self._parameters and k not in taken
            }
            taken |= set(by_name)
        untaken = {each for each in optional - taken if kwargs.get(each) is not None}
        self.untaken |= untaken
        return None if untaken else (args, by_name)


def _by_name(binding: Sizes, returned: Any, arguments: Kwargs) -> dict[str, Values]:
    """Match what a reference returned to the outputs, and then the written inputs."""
    operands = binding.member.operands
    outputs = [each.name for each in binding.member.outputs]
    changed = [name for name in written(binding) if name not in outputs]
    names = [*outputs, *changed]
    if returned is None and changed and not outputs:  # It worked in place.
        returned = {name: arguments[operands[name].keyword] for name in changed}
    if not isinstance(returned, Mapping):
        values = returned if isinstance(returned, tuple) else (returned,)
        returned = (
            dict(zip(names, values, strict=False)) if len(values) <= len(names) else {}
        )
    absent = {each.name for each in binding.member.outputs if binding.is_absent(each)}
    found = {name: value for name, value in returned.items() if value is not None}
    if not found or found.keys() - names:
        raise TypeError(
            f"{binding.display_name}: the reference must return up to"
            f" {counted(len(names), 'array')}, for {', '.join(names) or 'nothing'}"
        )
    return {
        name: cloned(v) if is_array(v) else np.asarray(v)
        for name, v in found.items()
        if name not in absent
    }
