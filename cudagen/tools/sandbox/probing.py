"""Finds faults in a call on a GPU, where single accesses cannot be observed.

Each array lies between *fences*, and outputs start as *poison* (see `memory.py`).

1. A changed fence reveals a store outside an array, and a changed input reveals a store
   to read-only memory.
2. If a different fence pattern changes the results, the kernel reads outside an array.
3. If a different poison changes the results, the kernel reads uninitialised memory, or
   leaves part of an output unwritten.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.arrays.dtypes import DTYPES, item_size
from ...runtime.backends.emulated.arrays import numpy_dtype
from ...runtime.contracts.member import Member
from ..harness.arguments import dtype_of, record_of
from ..harness.comparing import Index, Values, element, fields_of, mismatch_at
from .calls import CopiedArray, CopiedCall, Observation
from .memory import OTHER_FENCE, OTHER_POISON, USUAL, Filler
from .process import Sandbox

Results = dict[str, Values]  # arrays and variables, with structs split into fields


@dataclass
class Misconduct(Exception):
    """A fault found on a GPU. `kind` is as in `KernelFault`; `problem` follows "it"."""

    kind: str
    problem: str


class UnstableError(Exception):
    """A call's results differ between identical runs, so they cannot be compared."""


@dataclass
class Judge:
    """Reads and compares the results of one member, or of its variants."""

    member: Member
    rtol: float | None
    atol: float | None

    def values_of(self, name: str, array: CopiedArray, region: Any) -> Values:
        """Return an array, given the bytes of its region."""
        pointers = self.member.ctypes.get(name)
        if array.dtype in DTYPES:
            dtype = numpy_dtype(array.dtype)
        elif array.dtype and pointers and pointers[0].stride == item_size(array.dtype):
            dtype = record_of(pointers[0], name)
        else:
            dtype = np.dtype(f"V{item_size(array.dtype)}" if array.dtype else "u1")
        if not all(array.shape):
            return np.zeros(array.shape, dtype)
        strides = array.strides and [each * dtype.itemsize for each in array.strides]
        return np.ndarray(array.shape, dtype, region, array.offset, strides)

    def leaves_of(self, call: CopiedCall) -> list[Any]:
        """Return a call's leaves as they were before it ran, with NumPy arrays."""

        def values(array: CopiedArray) -> Values:
            region = call.regions[array.region]
            content = region.content or bytearray(region.size)
            return self.values_of(region.name, array, content)

        return [values(v) if isinstance(v, CopiedArray) else v for v in call.leaves]

    def results_of(self, call: CopiedCall, seen: Observation) -> Results:
        """Return every array and variable that the caller would see after a run."""
        results = self.variables_of(call, seen.variables)
        for name, array in call.results.items():
            values = self.values_of(name, array, seen.regions[array.region])
            results |= fields_of(name, values)
        return results

    def variables_of(self, call: CopiedCall, changed: Mapping[str, bytes]) -> Results:
        """Return the module's variables after a run, given those that it changed."""
        results = Results()
        for name, data in {**call.variables, **changed}.items():
            results |= fields_of(f"the variable {name}", self.variable(name, data))
        return results

    def variable(self, name: str, data: bytes) -> Values:
        """Return one variable of the module, given its bytes."""
        build = self.member.overload.build
        infos = (each for each in build.description.variables if each.name == name)
        types = (build.types[each.type] for each in infos)
        dtype = dtype_of(next(each for each in types if each.size == len(data)), name)
        values: Values = np.frombuffer(data, dtype)[0, ...]
        return values

    def mismatches(
        self, actual: Results, expected: Results, slack: Mapping[str, Any] = {}
    ) -> Iterator[tuple[str, Index]]:
        """Yield the name and first wrong index of each result that differs."""
        for name, right in expected.items():
            own = actual[name], right, self.rtol, self.atol, slack.get(name, 0.0)
            if (index := mismatch_at(*own)) is not None:
                yield name, index

    def difference(
        self, actual: Results, expected: Results, slack: Mapping[str, Any] = {}
    ) -> str | None:
        """Describe the first wrong element, or return None if there is none."""
        for name, index in self.mismatches(actual, expected, slack):
            got, right = (_shown(each[name][index]) for each in (actual, expected))
            return f"{element(name, index)} is {got}, but should be {right}"
        return None


class Probe:
    """One call of one kernel in a sandbox."""

    def __init__(
        self, sandbox: Sandbox, number: int, call: CopiedCall, judge: Judge
    ) -> None:
        self._sandbox, self._number, self._call = sandbox, number, call
        self._judge = judge

    def results(self) -> Results:
        """Return the call's results, once they have passed the three steps above.

        Raises:
            Misconduct: A step found a fault.
            UnstableError: The results differ from run to run.
        """
        usual = self.run()
        if self._change_by(OTHER_FENCE, usual, ()):
            raise Misconduct("bounds", "reads outside an array")
        if found := self._change_by(OTHER_POISON, usual, self._call.partial):
            name, index = found
            value = np.asarray(usual[name][index])
            if set(value.tobytes()) <= {USUAL.float_poison, USUAL.integer_poison}:
                raise Misconduct(
                    "unwritten", f"leaves {element(name, index)} unwritten"
                )
            problem = f"computes {element(name, index)} from memory that nothing wrote"
            raise Misconduct("uninitialised", problem)
        return usual

    def run(self, filler: Filler = USUAL) -> Results:
        """Run the call once, with only the checks of step 1."""
        seen = self._sandbox.observe(self._number, self._call, filler)
        if overrun := [*seen.overrun, *self._written_gaps(seen, filler)]:
            raise Misconduct("bounds", f"writes outside {overrun[0]}")
        if seen.spoilt:
            raise Misconduct("const", f"writes {seen.spoilt[0]}, which is const")
        return self._judge.results_of(self._call, seen)

    def _change_by(
        self, filler: Filler, usual: Results, ignored: Sequence[str]
    ) -> tuple[str, Index] | None:
        """Return an element that `filler` changes. Raise if equal runs differ too."""

        def first_change(a: Results, b: Results) -> tuple[str, Index] | None:
            changes = self._judge.mismatches(a, b)
            return next((c for c in changes if c[0].split(".")[0] not in ignored), None)

        other = self.run(filler)
        found = first_change(other, usual)
        if found and (
            first_change(self.run(), usual) or first_change(self.run(filler), other)
        ):
            raise UnstableError(f"{element(*found)} differs from run to run")
        return found

    def _written_gaps(self, seen: Observation, filler: Filler) -> Iterator[str]:
        """Yield the strided results that were written between their elements."""
        results = self._call.results
        for index in {each.region for each in results.values() if each.strides}:
            region, after = self._call.regions[index], seen.regions[index]
            before = region.content or bytes([filler.poison(region.dtype)])
            changes = np.frombuffer(after, "u1") ^ np.frombuffer(before, "u1")
            for name, array in results.items():
                if array.region == index:
                    values = self._judge.values_of(name, array, changes)
                    values.view(f"V{values.itemsize}")[...] = bytes(values.itemsize)
            if changes.any():
                yield region.name


def _shown(value: Any) -> str:
    return f"{float(value):.7g}" if "float" in value.dtype.name else str(value)
