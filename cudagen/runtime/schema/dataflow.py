"""Follows values through the PTX of one kernel, to find the memory that it may write.

1. Each instruction of the kernel, and of every function that it can call, says which
registers a value flows from and to. The instructions' order is ignored.
2. An address that is stored to is a *sink*. So is a value that is stored, or passed to
   unknown code, since something may load it again and write through it.
3. A parameter or variable that flows into no sink is only loaded from.

Whatever is in doubt counts as written.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .ptx import params_of

# A node is (function, name) for a register or parameter, and ("", name) for a variable.
# A load from the kernel's own parameters is the range of bytes that it reads.
Node = tuple[str, str] | range

NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$%][\w$]*")
_INSTRUCTION = re.compile(
    r"[\s{}]*(?:(?:[\w$%]+\s*:(?!:)|\.loc\b.*)[\s{}]*)*"  # labels and line numbers
    r"(?:@!?\s*[\w$%]+\s+)?([a-z][\w.:]*)\s*([\s\S]*)"
)
_FIRST_OPERAND = re.compile(r"\{[^}]*\}|[^,]*")
_ADDRESS = re.compile(r"\[([^\]]*)\]")
_CALL = re.compile(r"(?:\(([^)]*)\)\s*,\s*)?([\w$%]+)\s*(?:,\s*\(([^)]*)\))?")
_OFFSET = re.compile(r"\+\s*(\d+)")
_SMALL_MASK = re.compile(r",\s*\d{1,9}\s*$")
_FLOAT = re.compile(r"\.(?:b?f16|f32|f64)")
_BITS = re.compile(r"\.[a-z]+(\d+)$")

_LOADS = "ld.", "ldu.", "ldmatrix", "wmma.load", "tex.", "tld4", "suld", "multimem.ld"
_HINTS = "prefetch", "applypriority", "createpolicy", "fence", "cp.async.bulk.prefetch"
_ATOMICS = "atom.", "red.", "cp.reduce.", "multimem.red"
_HARMLESS_CALLS = "vprintf", "__assertfail"


class Function(NamedTuple):
    """The PTX text of a kernel or device function."""

    params: str  # their declarations
    body: str


class Dataflow:
    """The flow of values in one kernel and the functions that it calls."""

    def __init__(
        self, symbol: str, functions: Mapping[str, Function], variables: Iterable[str]
    ) -> None:
        """Analyse the kernel `symbol`. `functions` holds it and its callees."""
        self._functions, self._variables = functions, set(variables)
        self._sources: dict[Node, list[Node]] = defaultdict(list)
        self._sinks: list[Node] = []
        # For the target of each 64-bit load, the nodes of the address that it reads.
        self._loaded_from: dict[Node, list[Node]] = {}
        self._float_sums: set[Node] = set()
        self._swaps: list[list[Node]] = []  # the operands of each compare-and-swap
        self._has_float_atomic = False

        declared = functions[symbol].params
        names = [NAME.findall(each)[0] for each in declared.split(",") if each.strip()]
        # The kernel's parameters, and the registers that hold their addresses.
        self._params: dict[Node, range] = {
            (symbol, name): range(param.offset, param.offset + param.size)
            for name, param in zip(names, params_of(declared), strict=True)
        }
        for node, extent in self._params.items():
            self._sources[node].append(extent)
        for name, function in functions.items():
            self._function, self._calls = name, 0
            self._arguments: dict[str, Node] = {}
            for statement in function.body.split(";"):
                if instruction := _INSTRUCTION.match(statement):
                    self._read(instruction[1], instruction[2])
        self._written = self._upstream(self._sinks)

    def written_params(self) -> set[range]:
        """Return the byte ranges of the parameters that may be written through."""
        return {node for node in self._written if isinstance(node, range)}

    def written_variables(self, holding_pointers: set[str]) -> set[str]:
        """Return the variables that the kernel may write, or write through."""
        behind = self._upstream(self._sinks, through_loads=True)
        return {
            name
            for name in self._variables
            if ("", name) in (behind if name in holding_pointers else self._written)
        }

    def adds_floats_atomically(self) -> bool:
        """Return whether the kernel adds floats by an atomic add or a CAS loop."""
        for seen, *_, replacement in self._swaps:
            for total in self._float_sums & self._upstream([replacement]):
                if seen in self._upstream([total]):
                    return True
        return self._has_float_atomic

    def _upstream(self, nodes: list[Node], through_loads: bool = False) -> set[Node]:
        """Return `nodes` and all that flows into them."""
        found, pending = set[Node](), list(nodes)
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self._sources.get(node, ())
                pending += self._loaded_from.get(node, ()) if through_loads else ()
        return found

    # Reading one instruction

    def _nodes(self, text: str) -> list[Node]:
        return [
            self._arguments.get(name)
            or ("" if name in self._variables else self._function, name)
            for name in NAME.findall(text)
        ]

    def _flow(self, sources: list[Node], targets: list[Node]) -> None:
        for target in targets:
            self._sources[target] += sources

    def _read(self, opcode: str, operands: str) -> None:
        if opcode.startswith(_HINTS) or opcode.startswith(("set.", "setp", "testp")):
            return
        if opcode.startswith("call"):
            self._call(operands)
        elif opcode.startswith("ld.param"):
            self._load_param(opcode, *operands.split("[", 1))
        elif opcode.startswith("st.param"):
            self._store_param(*operands.split("]", 1))
        elif "[" in operands:
            self._access(opcode, operands)
        else:
            self._compute(opcode, operands)

    def _compute(self, opcode: str, operands: str) -> None:
        """Read an instruction that has only registers and constants."""
        split = _FIRST_OPERAND.match(operands).end()  # type: ignore[union-attr]
        targets, sources = self._nodes(operands[:split]), self._nodes(operands[split:])
        if opcode.startswith("and.") and _SMALL_MASK.search(operands):
            return  # The low bits of an address only tell its alignment.
        # Any load may now read the parameter untracked, so count it as written.
        if opcode.startswith("cvta.param"):
            self._sinks += sources
        elif opcode.startswith("mov.") and sources and sources[0] in self._params:
            self._params[targets[0]] = self._params[sources[0]]
        elif targets and targets[0] in self._params:
            # The register no longer points to the parameter's start, so count the
            # parameter as written.
            self._sinks.append(self._params.pop(targets[0]))
        if opcode.startswith(("add.", "sub.", "fma.")) and _FLOAT.search(opcode):
            self._float_sums.update(targets)
        self._flow(sources, targets)

    def _load_param(self, opcode: str, loaded: str, address: str) -> None:
        targets, (base, *_) = self._nodes(loaded), self._nodes(address)
        bits, offset = _BITS.search(opcode), _OFFSET.search(address)
        if not (bits and base in self._params):
            return self._flow([base], targets)
        size = int(bits[1]) // 8
        start = self._params[base].start + int(offset[1] if offset else 0)
        for index, target in enumerate(targets):
            at = start + index * size
            self._flow([range(at, at + size)], [target])

    def _store_param(self, address: str, stored: str) -> None:
        name = NAME.findall(address)[0]
        if name.startswith("func_retval"):
            target: Node = self._function, "return value"
        else:  # Every call uses the same names for its arguments.
            target = self._function, f"{name} of call {self._calls}"
            self._arguments[name] = target
        self._flow(self._nodes(stored), [target])

    def _call(self, operands: str) -> None:
        results, callee, passed = _CALL.match(operands).groups("")  # type: ignore[union-attr]
        arguments = self._nodes(passed)
        self._calls += 1
        self._arguments.clear()
        if callee in self._functions:
            names = NAME.findall(self._functions[callee].params)
            for argument, name in zip(arguments, names, strict=False):
                self._flow([argument], [(callee, name)])
            returning = [callee]
        elif callee in _HARMLESS_CALLS:
            return
        else:
            self._sinks += arguments
            returning = list(self._functions)
        for name in NAME.findall(results):
            result = self._function, f"{name} of call {self._calls}"
            self._arguments[name] = result
            self._flow([(each, "return value") for each in returning], [result])

    def _access(self, opcode: str, operands: str) -> None:
        """Read an instruction that has an address in brackets."""
        before, address, after, *more = _ADDRESS.split(operands)
        targets, addresses = self._nodes(before), self._nodes(address)
        if opcode.startswith(_LOADS):
            for target in targets if opcode.endswith("64") else ():
                self._loaded_from.setdefault(target, []).extend(addresses)
            return
        self._sinks += addresses
        if not opcode.startswith("cp."):  # The other address of a copy is its source.
            self._sinks += self._nodes(" ".join([after, *more]))
        if opcode.startswith(_ATOMICS) and ".add" in opcode and _FLOAT.search(opcode):
            self._has_float_atomic = True
        if ".cas." in opcode:
            self._swaps.append([*targets, *self._nodes(after)])
