"""What a kernel may do to memory, read from its module's PTX when first asked for."""

from collections.abc import Sequence
from functools import cache, cached_property

from .dataflow import NAME, Dataflow, Function
from .ptx import code_of, functions_of, read_variables

# The compiler's own constants: strings, an assert's name, the math library's tables.
_CONSTANTS = "$str", "__unnamed_", "__cudart_"


class Effects:
    """The effects of one kernel, in any of the targets that its module has PTX for."""

    def __init__(self, symbol: str, texts: Sequence["_Ptx"], has_variables: bool):
        self._symbol, self._texts, self._has_variables = symbol, texts, has_variables

    @cached_property
    def is_ordered(self) -> bool:
        """Whether it uses a variable that some kernel of its module may write.

        A compiler must then neither merge, drop nor reorder its calls.
        """
        if not self._texts:
            return self._has_variables
        return any(text.uses_written_variable(self._symbol) for text in self._texts)

    @cached_property
    def adds_floats_atomically(self) -> bool:
        """Whether it adds floats atomically, so that results vary with thread order."""
        flows = (text.flow(self._symbol) for text in self._texts)
        return any(flow.adds_floats_atomically() for flow in flows)

    def used_variables(self) -> set[str]:
        """Return the symbols of the variables that the kernel may use."""
        return {name for it in self._texts for name in it.variables_of(self._symbol)}

    def written_variables(self) -> set[str]:
        """Return the symbols of the variables that the kernel may write."""
        return {name for it in self._texts for name in it.written_by(self._symbol)}

    def may_write_through(self, offset: int) -> bool:
        """Return whether it may write through the pointer at this parameter offset."""
        return not self._texts or any(
            each.start < offset + 8 and offset < each.stop for each in self._written
        )

    @cached_property
    def _written(self) -> set[range]:
        flows = (text.flow(self._symbol) for text in self._texts)
        return {each for flow in flows for each in flow.written_params()}


class ModuleEffects:
    """Gives the effects of a module's kernels."""

    def __init__(
        self, texts: Sequence[str], holding_pointers: set[str], has_variables: bool
    ) -> None:
        """Take a module's PTX, and the symbols of variables that hold pointers.

        A kernel that is in none of the texts may write every pointer and variable.
        """
        self._texts = [_Ptx(text, holding_pointers) for text in texts]
        self._has_variables = has_variables

    def of(self, symbol: str) -> Effects:
        texts = [text for text in self._texts if symbol in text.kernels]
        return Effects(symbol, texts, self._has_variables)


class _Ptx:
    """A module's PTX for one target."""

    def __init__(self, text: str, holding_pointers: set[str]) -> None:
        self._holding_pointers = holding_pointers
        self.kernels: set[str] = set()
        self._functions: dict[str, Function] = {}
        for header, body in functions_of(code_of(text)):
            self._functions[header["symbol"]] = Function(header["params"] or "", body)
            if header["kind"] == "entry":
                self.kernels.add(header["symbol"])
        self._initialisers = {
            name: initialiser
            for name, initialiser in read_variables(text).items()
            if not name.startswith(_CONSTANTS)
        }
        self._named_by = cache(self._find_named_by)
        self.written_by = cache(self._find_written_by)

    def flow(self, kernel: str) -> Dataflow:
        named = self._named_by(kernel)
        called = (name for name in self._functions if name in named)
        functions = {name: self._functions[name] for name in called}
        return Dataflow(kernel, functions, self.variables_of(kernel))

    def uses_written_variable(self, kernel: str) -> bool:
        used = self.variables_of(kernel)
        return bool(used) and any(
            used & self.variables_of(other) and used & self.written_by(other)
            for other in self.kernels
        )

    def variables_of(self, symbol: str) -> set[str]:
        return self._named_by(symbol) & self._initialisers.keys()

    def _find_named_by(self, symbol: str) -> set[str]:
        """Return the functions and variables that a function or variable leads to."""
        found, pending = set[str](), [symbol]
        while pending:
            if (name := pending.pop()) in found:
                continue
            found.add(name)
            function = self._functions.get(name)
            text = function.body if function else self._initialisers[name]
            pending += (
                word
                for word in set(NAME.findall(text))
                if word in self._functions or word in self._initialisers
            )
            if ".callprototype" in text:  # A pointer may lead to any function.
                pending += self._functions.keys() - self.kernels
        return found

    def _find_written_by(self, kernel: str) -> set[str]:
        """Return the variables that it may write, with those that they point to."""
        written = self.flow(kernel).written_variables(self._holding_pointers)
        return {each for name in written for each in self.variables_of(name)}
