"""What a kernel may do to memory, read from its module's PTX when first asked for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property

from .dataflow import NAME, Dataflow, Function
from .images import Image
from .ptx import Functions, read_variables

# The compiler's own constants: strings, an assert's name, the math library's tables.
_CONSTANTS = "$str", "__unnamed_", "__cudart_"


class Effects:
    """The effects of one kernel, in any of the targets that its module has PTX for.

    A target's PTX is read only if the earlier targets did not settle the answer.
    """

    def __init__(self, symbol: str, texts: Sequence["_Ptx"], has_variables: bool):
        self._symbol, self._all_texts = symbol, texts
        self._has_variables = has_variables

    @cached_property
    def is_ordered(self) -> bool:
        """Whether it uses a variable that some kernel of its module may write.

        A compiler must then neither merge, drop nor reorder its calls.
        """
        if not any(self._texts()):
            return self._has_variables
        return any(text.uses_written_variable(self._symbol) for text in self._texts())

    @cached_property
    def adds_floats_atomically(self) -> bool:
        """Whether it adds floats atomically, so that results vary with thread order."""
        flows = (text.flow(self._symbol) for text in self._texts())
        return any(flow.adds_floats_atomically() for flow in flows)

    def used_variables(self) -> set[str]:
        """Return the symbols of the variables that the kernel may use."""
        return {name for it in self._texts() for name in it.variables_of(self._symbol)}

    def written_variables(self) -> set[str]:
        """Return the symbols of the variables that the kernel may write."""
        return {name for it in self._texts() for name in it.written_by(self._symbol)}

    def may_write_through(self, offset: int) -> bool:
        """Return whether it may write through the pointer at this parameter offset."""
        return not any(self._texts()) or any(
            each.start < offset + 8 and offset < each.stop
            for text in self._texts()
            for each in text.written_params(self._symbol)
        )

    def _texts(self) -> Iterator["_Ptx"]:
        """Yield the texts that have this kernel."""
        return (it for it in self._all_texts if self._symbol in it.functions.kernels)


class ModuleEffects:
    """Gives the effects of a module's kernels."""

    def __init__(
        self, images: Sequence[Image], holding_pointers: set[str], has_variables: bool
    ) -> None:
        """Take a module's images, and the symbols of variables that hold pointers.

        A kernel that has no PTX is assumed to write every pointer and variable.
        """
        self._texts = [_Ptx(it, holding_pointers) for it in images if it.kind == "ptx"]
        self._has_variables = has_variables

    def of(self, symbol: str) -> Effects:
        return Effects(symbol, self._texts, self._has_variables)


class _Ptx:
    """A module's PTX for one target. Each part of it is read when first needed."""

    def __init__(self, image: Image, holding_pointers: set[str]) -> None:
        self._image, self._holding_pointers = image, holding_pointers
        self._function = cache(self._read_function)
        self._named_by = cache(self._find_named_by)
        self.written_by = cache(self._find_written_by)
        self.written_params = cache(self._find_written_params)

    @cached_property
    def _text(self) -> str:
        return self._image.data().decode()

    @cached_property
    def functions(self) -> Functions:
        return Functions(self._text)

    @cached_property
    def _initialisers(self) -> dict[str, str]:
        return {
            name: initialiser
            for name, initialiser in read_variables(self._text).items()
            if not name.startswith(_CONSTANTS)
        }

    def flow(self, kernel: str) -> Dataflow:
        functions = self._functions_among(self._named_by(kernel))
        return Dataflow(kernel, functions, self.variables_of(kernel))

    def uses_written_variable(self, kernel: str) -> bool:
        used = self.variables_of(kernel)
        return bool(used) and any(
            used & self.variables_of(other) and used & self.written_by(other)
            for other in self.functions.kernels
        )

    def variables_of(self, symbol: str) -> set[str]:
        return self._named_by(symbol) & self._initialisers.keys()

    def _read_function(self, symbol: str) -> Function:
        params = self.functions.headers[symbol]["params"] or ""
        return Function(params, self.functions.body(symbol))

    def _functions_among(self, names: set[str]) -> dict[str, Function]:
        defined = self.functions.headers
        return {name: self._function(name) for name in defined if name in names}

    def _find_named_by(self, symbol: str) -> set[str]:
        return self._reached_from(symbol, self._initialisers)

    def _reached_from(self, symbol: str, initialisers: Mapping[str, str]) -> set[str]:
        """Return all that `symbol` uses: functions, and variables in `initialisers`."""
        defined = self.functions.headers
        found, pending = set[str](), [symbol]
        while pending:
            if (name := pending.pop()) in found:
                continue
            found.add(name)
            text = self._function(name).body if name in defined else initialisers[name]
            pending += (
                word
                for word in set(NAME.findall(text))
                if word in defined or word in initialisers
            )
            if ".callprototype" in text:  # A pointer may lead to any function.
                pending += defined.keys() - self.functions.kernels
        return found

    def _find_written_params(self, kernel: str) -> set[range]:
        """Return the byte ranges of the parameters that a kernel may write through.

        This avoids finding the variables, which takes a pass over the whole text. So a
        pointer counts as written once it is stored in a variable, or passed to a
        function that a variable points to.
        """
        functions = self._functions_among(self._reached_from(kernel, {}))
        return Dataflow(kernel, functions, ()).written_params()

    def _find_written_by(self, kernel: str) -> set[str]:
        """Return the variables that a kernel may write, and any that they point to."""
        written = self.flow(kernel).written_variables(self._holding_pointers)
        return {each for name in written for each in self.variables_of(name)}
