"""One way to call a function: which arguments it gets, and of which types."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import is_inexact
from ..contracts.member import Member
from ..dispatch.calls import Call
from ..dispatch.function import Function
from ..schema.contracts import INPUT, OUTPUT, SCRATCH, returned
from ..types.pointer import Pointer
from .arguments import Layout, Tree, count_leaves, unflatten

_MOST_FORMS = 1024

# Gives a framework's array as an `Array` with no memory, and any other leaf as it is.
Abstract = Callable[[Any], Any]


class Argument(NamedTuple):
    tree: Tree
    leaves: range

    @property
    def leaf(self) -> int | None:
        """The one that it is, or is a view of."""
        whole = self.tree is None or self.tree[0] == "view"
        return self.leaves[0] if whole else None


class Form:
    """What all calls of one form share, whatever their sizes."""

    def __init__(
        self, function: Function, layout: Layout, leaves: Sequence[Any]
    ) -> None:
        """Its arrays are abstract. Raises TypeError if no member takes `leaves`."""
        self.function, self.layout, self.display_name = (
            function,
            layout,
            function.display_name,
        )
        self.dtypes = {i: v.dtype for i, v in enumerate(leaves) if type(v) is Array}
        self.leaf_count, request = len(leaves), self.request(leaves)
        self.members = request.candidates
        self.member = first = self.members[0]
        self.arguments = self._arguments(first, request)
        self.outputs = [each.name for each in first.outputs]
        if any(self._differs(member, request) for member in self.members[1:]):
            raise TypeError(
                f"{self.display_name}: its members for these dtypes differ in the names"
                " of their operands, or in @backward. torch and JAX need them alike;"
                " edit the contracts, or call one member"
            )
        taken = {o.name for each in self.backward for o in each.contract.each(INPUT)}
        scratch = [each.name for each in first.contract.each(SCRATCH)]
        # The scratch arrays that a backward kernel takes.
        self.kept = [name for name in scratch if name in taken]
        new = [name for name in self.outputs if name not in self.arguments]
        self.made = (*new, *self.kept)
        self.makes_one_output = len(new) == len(self.outputs) == 1
        self.written = sorted({i for m in self.members for i in self._written(m)})
        # Those that autograd must follow through the write.
        self.rewritten = [i for i in self.written if is_inexact(self.dtypes[i])]
        self.backwards: dict[tuple[bool, ...], Any] = {}  # by which leaves are tracked

    def request(self, leaves: Sequence[Any], has_driver: bool = False) -> Call:
        args, kwargs = unflatten(self.layout, leaves)
        return self.function.read(args, kwargs, has_driver)

    def _arguments(self, member: Member, request: Call) -> dict[str, Argument]:
        """By operand."""
        (keywords, trees), start = self.layout, 0
        each: list[Argument] = []
        for tree in trees:
            each.append(Argument(tree, range(start, start + count_leaves(tree))))
            start = each[-1].leaves.stop
        named = zip(keywords, each[len(request.args) :], strict=True)
        given = member.bind(request.args, request.kwargs)
        return member.bind(
            tuple(each[: len(request.args)]),
            {
                keyword: argument
                for keyword, argument in named
                if keyword in request.kwargs
                and member.operand_for(keyword).name in given
            },
        )

    def _differs(self, member: Member, request: Call) -> bool:
        return (
            self._arguments(member, request) != self.arguments
            or [each.name for each in member.outputs] != self.outputs
            or set(member.contract.backward) != set(self.member.contract.backward)
        )

    def _written(self, member: Member) -> Iterator[int]:
        for name, (tree, leaves) in self.arguments.items():
            operand = member.operands[name]
            if operand.is_array:
                writes = [member.writes(operand)]
            else:
                ctype = next(iter(member.ctypes[name]), None)
                writes = list(_writes_within(ctype, tree))
            pairs = zip(leaves, writes, strict=True)
            yield from (i for i, written in pairs if written and i in self.dtypes)

    @cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        """From leaves that are in memory, to the arrays that the call makes."""
        caller, layout = self.function.returning(self.made), self.layout
        if not (layout[0] or any(layout[1])):
            return caller

        def run(*leaves: Any) -> Any:
            args, kwargs = unflatten(layout, leaves)
            return caller(*args, **kwargs)

        return run

    @cached_property
    def backward(self) -> list[Any]:
        """A overload for each family of `@backward`. Its members name all alike."""
        families = map(self.function.sibling, self.member.contract.backward)
        return [family.dispatcher.functions()[0] for family in families]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether a module's variable ties a call to its place among the others."""
        return any(member.overload.effects.is_ordered for member in self.members)

    @cached_property
    def digest(self) -> str:
        """A hash of the call's writes, results and backward.

        Saved graphs hold it, so its text must stay as it is.
        """
        rules = {
            repr((m.contract.each(OUTPUT), m.contract.lets, m.constants))
            + repr([m.operands[name] for name in (*self.arguments, *self.made)])
            for m in self.members
        }
        backward = [(each.family, each.contract.operands) for each in self.backward]
        text = repr((sorted(rules), self.written, self.made, backward))
        return sha256(text.encode()).hexdigest()[:12]

    @cached_property
    def digests(self) -> list[str]:
        """The hashes of all that a traced graph relies on, `digest` first.

        A traced backward holds the values of the defaults, and a compiler may have
        merged or dropped calls that were not ordered.
        """
        inputs = (each for member in self.members for each in member.inputs)
        absent = (each for each in inputs if each.name not in self.arguments)
        defaults = sorted({repr((each.name, *each.default)) for each in absent})
        text = repr((defaults, self.is_ordered))
        return [self.digest, sha256(text.encode()).hexdigest()[:12]]

    def name_of(self, leaf: int) -> str:
        arguments = self.arguments.items()
        name, argument = next(each for each in arguments if leaf in each[1].leaves)
        return name if argument.leaf is not None else f"an array within {name}"

    def result(self, leaves: Sequence[Any], made: Sequence[Any]) -> Any:
        """What the caller gets."""
        if self.makes_one_output:
            return made[0]
        arguments, new = self.arguments, iter(made)
        found = [
            leaves[arguments[name].leaves[0]] if name in arguments else next(new)
            for name in self.outputs
        ]
        return returned(found)


def form_of(
    function: Function, layout: Layout, leaves: Sequence[Any], abstract: Abstract
) -> Form:
    dtypes = [getattr(leaf, "dtype", None) for leaf in leaves]
    key: tuple[Any, ...] = layout, *map(type, leaves), *dtypes
    if "dtype" in layout[0]:
        key = *key, unflatten(layout, leaves)[1]["dtype"]
    form: Form | None = function.cache.get(key)
    if not form:
        form = Form(function, layout, list(map(abstract, leaves)))
        if len(function.cache) < _MOST_FORMS:
            function.cache[key] = form
    return form


def if_only_read(name: str) -> str:
    return f"If the kernel only reads {name}, make its pointer const"


def _writes_within(ctype: Any, tree: Tree) -> Iterator[bool]:
    """For each leaf of a struct or tuple, whether it goes to a non-const pointer."""
    if not (tree and tree[0] == "struct"):
        ctype = getattr(ctype, "like", None) or ctype
    if tree is None or tree[0] == "view":
        yield isinstance(ctype, Pointer) and not ctype.const
        return
    kind, maker, trees = tree
    fields = {field.name: field.ctype for field in getattr(ctype, "fields", ())}
    for index, part in enumerate(trees):
        inner = fields.get(maker[2][index]) if kind == "struct" else None
        yield from _writes_within(getattr(ctype, "element", inner), part)
