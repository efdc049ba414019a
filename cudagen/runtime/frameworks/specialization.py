"""What a framework must know about a call before it knows any sizes.

A *specialization* is a function together with one structure of arguments and one type
and dtype for each leaf. That is enough to tell which members could run, which arrays
they write, and what they return. Variables that hold one are named `spec`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

from ..arrays.array import Array
from ..arrays.dtypes import is_inexact
from ..contracts.member import Member
from ..dispatch.calls import Call
from ..dispatch.function import Function
from ..schema.contracts import INPUT, OUTPUT, SCRATCH, original_name, returned
from ..types.base import CType
from ..types.pointer import Pointer
from .arguments import Argument, Leaves, Structure, Tree, locate_arguments, unflatten

_MOST_CACHED = 1024  # the most specializations that one function keeps


class Specialization:
    """What all calls with the same types share. Leaves are known by their index.

    Attributes:
        members: The members that take these types. Sizes decide between them.
        member: The first of those. It stands for all of them where they must agree.
        dtypes: The dtype of each leaf that is an array.
        arguments: Each argument that was passed, by the name of its operand.
        outputs: The names of the outputs, whether passed or allocated.
        absent: The names of the optional outputs that the call does without.
        passed_outputs: The leaves that were passed as outputs.
        saved_scratch: The names of the scratch arrays that a backward kernel takes.
        made: The names of the arrays that the call allocates and hands to the
            framework: the outputs that were not passed, and then `saved_scratch`.
        written: The leaves that the kernel may write.
        written_floats: The floating and complex ones among those. Autograd must follow
            these through the write.
    """

    def __init__(
        self, function: Function, structure: Structure, leaves: Leaves
    ) -> None:
        """Specialize a function for `leaves`, whose arrays must be `Array` objects.

        Raises:
            TypeError: No member takes these types, or those that do disagree.
        """
        self.function, self.display_name = function, function.display_name
        self.structure, self.leaf_count = structure, len(leaves)
        self.dtypes = {i: v.dtype for i, v in enumerate(leaves) if type(v) is Array}

        call = self.read(leaves)
        self.members = call.candidates
        self.member = self.members[0]
        self.arguments = self._bind(self.member, call)
        self.outputs = _outputs_of(self.member, call)
        self.absent = [
            o.name for o in self.member.outputs if o.name not in self.outputs
        ]
        if any(self._disagrees(member, call) for member in self.members[1:]):
            raise TypeError(
                f"{self.display_name}: its members for these dtypes differ in the names"
                " of their operands, or in @backward, and torch and JAX need those to"
                " agree; edit the contracts, or call one member"
            )

        allocated = [name for name in self.outputs if name not in self.arguments]
        self.passed_outputs = {
            self.arguments[name].leaf for name in self.outputs if name not in allocated
        }
        self.saved_scratch = self._scratch_for_backward()
        self.made = (*allocated, *self.saved_scratch)
        self.makes_one_output = len(allocated) == len(self.member.outputs) == 1
        self.written = sorted({i for m in self.members for i in self._written_by(m)})
        self.written_floats = [i for i in self.written if is_inexact(self.dtypes[i])]
        # torch keeps a `Backward` here for each choice of leaves that need gradients.
        self.backward_cache: dict[tuple[bool, ...], Any] = {}
        self.cache: dict[object, Any] = {}  # torch's choices of shards

    def read(self, leaves: Leaves, has_driver: bool = False) -> Call:
        """Read a call with these leaves, as the slow path would."""
        args, kwargs = unflatten(self.structure, leaves)
        return self.function.read(args, kwargs, has_driver)

    @cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        """A function that launches the kernel on real leaves, and returns `made`."""
        function, structure = self.function.returning(self.made), self.structure
        keywords, trees = structure
        if not (keywords or any(trees)):
            return function

        def run(*leaves: Any) -> Any:
            args, kwargs = unflatten(structure, leaves)
            return function(*args, **kwargs)

        return run

    def result(self, leaves: Leaves, made: Sequence[Any]) -> Any:
        """Return what the caller gets: the outputs, whether passed or allocated."""
        if self.makes_one_output:
            return made[0]
        arguments, allocated = self.arguments, iter(made)
        outputs = [
            leaves[arguments[name].leaves[0]] if name in arguments else next(allocated)
            for name in self.outputs
        ]
        return self.returned(outputs)

    def returned(self, outputs: Sequence[Any]) -> Any:
        """Return `outputs` as a call does, with None for each one that is absent."""
        by_name = dict(zip(self.outputs, outputs, strict=True))
        return returned([by_name.get(each.name) for each in self.member.outputs])

    def asking_for(
        self, names: Sequence[str], leaves: Leaves
    ) -> tuple[Structure, Leaves]:
        """Return the same call, but with these optional outputs too.

        Each leaf keeps its index.
        """
        (keywords, trees), changed = self.structure, list(leaves)
        located = dict(
            zip(keywords[::-1], locate_arguments(self.structure)[::-1], strict=False)
        )
        for name in names:
            spellings = {name, self.member.operands[name].keyword} & located.keys()
            if spellings:
                changed[located[spellings.pop()].leaves[0]] = True
            else:
                keywords, trees = (*keywords, name), (*trees, None)
                changed.append(True)
        return (keywords, trees), changed

    @property
    def result_names(self) -> list[str]:
        """The arrays that have gradients in torch: `made`, then the written floats."""
        return [*self.made, *map(self.name_of, self.written_floats)]

    def name_of(self, leaf: int) -> str:
        """Return what a message calls a leaf."""
        arguments = self.arguments.items()
        name, argument = next(each for each in arguments if leaf in each[1].leaves)
        return name if argument.leaf is not None else f"an array within {name}"

    @cached_property
    def backward_kernels(self) -> list[Member]:
        """One member of each `@backward` family, as all share their operands' names."""
        families = map(self.function.sibling, self.member.contract.backward)
        return [family.members[0] for family in families]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether calls must keep their order, as they use a variable that changes."""
        return any(member.is_ordered for member in self.members)

    @cached_property
    def digests(self) -> list[str]:
        """Two hashes of what a traced graph assumes that a reload could change.

        The first covers what the call writes and returns, and its backward kernels. The
        second covers its defaults, whose values a traced backward pass holds, and
        `is_ordered`, since a compiler may have merged or dropped unordered calls.

        Exported graphs hold these, so the text that is hashed must not change.
        """
        shapes = {
            repr((member.contract.each(OUTPUT), member.contract.lets, member.constants))
            + repr([member.operands[name] for name in (*self.arguments, *self.made)])
            for member in self.members
        }
        if self.member.contract.steps:  # Its steps decide the rest.
            steps = [step._replace(place="") for step in self.member.contract.steps]
            shapes.add(repr(steps))
            shapes |= {
                repr((m.outputs, m.contract.lets, m.constants))
                for m in self.member.with_parts()
            }
        backward = [
            (kernel.overload.family, kernel.contract.operands)
            for kernel in self.backward_kernels
        ]
        defaults = {
            repr((operand.name, *operand.default))
            for member in self.members
            for operand in member.inputs
            if operand.name not in self.arguments
        }
        return [
            digest(sorted(shapes), self.written, self.made, backward),
            digest(sorted(defaults), self.is_ordered),
        ]

    def _bind(self, member: Member, call: Call) -> dict[str, Argument]:
        """Match the arguments to a member's operands."""
        located, count = locate_arguments(self.structure), len(call.args)
        passed = member.bind(call.args, call.kwargs)
        # Leave out `dtype=`, which is not an operand, and outputs that are not arrays.
        by_keyword = {
            keyword: argument
            for keyword, argument in zip(
                self.structure[0], located[count:], strict=True
            )
            if keyword in call.kwargs
            and (operand := member.operand_for(keyword))
            and (operand.role == INPUT or passed.get(operand.name) is not None)
        }
        bound = member.bind(tuple(located[:count]), by_keyword)
        return {name: each for name, each in bound.items() if each is not None}

    def _disagrees(self, member: Member, call: Call) -> bool:
        return (
            self._bind(member, call) != self.arguments
            or _outputs_of(member, call) != self.outputs
            or set(member.contract.backward) != set(self.member.contract.backward)
        )

    def _scratch_for_backward(self) -> list[str]:
        taken = {
            original_name(operand.name, self.member.contract.lets)
            for kernel in self.backward_kernels
            for operand in kernel.contract.each(INPUT)
        }
        scratch = self.member.contract.each(SCRATCH)
        return [operand.name for operand in scratch if operand.name in taken]

    def _written_by(self, member: Member) -> Iterator[int]:
        for name, (tree, leaves) in self.arguments.items():
            operand = member.operands[name]
            if operand.is_array:
                writes = [member.writes(operand)]
            else:
                ctype = next(iter(member.ctypes[name]), None)
                writes = list(_writes_within(ctype, tree))
                if member.contract.steps and not ctype:  # Steps disagree on the type.
                    writes = [True] * len(writes)
            for leaf, is_written in zip(leaves, writes, strict=True):
                if is_written and leaf in self.dtypes:
                    yield leaf


def _outputs_of(member: Member, call: Call) -> list[str]:
    given = member.bind(call.args, call.kwargs)
    return [o.name for o in member.outputs if given.get(o.name, o) is not None]


def specialize(
    function: Function,
    structure: Structure,
    leaves: Leaves,
    abstract: Callable[[Any], Any],
) -> Specialization:
    """Return the specialization for a call, from the function's cache if possible.

    `abstract` turns a framework's array into an `Array` with no memory, and returns any
    other leaf as it is.
    """
    dtypes = [getattr(leaf, "dtype", None) for leaf in leaves]
    key: tuple[object, ...] = structure, *map(type, leaves), *dtypes
    if structure[0]:  # The values of `dtype=` and `lse=True` matter too.
        _, kwargs = unflatten(structure, leaves)
        key = *key, kwargs.get("dtype"), *(each is True for each in kwargs.values())
    spec: Specialization | None = function.cache.get(key)
    if not spec:
        spec = Specialization(function, structure, list(map(abstract, leaves)))
        if len(function.cache) < _MOST_CACHED:
            function.cache[key] = spec
    return spec


def digest(*values: object) -> str:
    """Return a short hash of the reprs of some values."""
    return sha256(repr(values).encode()).hexdigest()[:12]


def suggest_const(name: str) -> str:
    return f"If the kernel only reads {name}, make its pointer const"


def _writes_within(ctype: CType | None, tree: Tree) -> Iterator[bool]:
    """Yield, for each leaf of an argument, whether it fills a non-const pointer."""
    is_struct = tree is not None and tree[0] == "struct"
    if not is_struct:  # A type such as `mdspan` takes what a simpler type takes.
        ctype = getattr(ctype, "like", None) or ctype
    if tree is None or tree[0] == "view":
        yield isinstance(ctype, Pointer) and not ctype.const
        return
    _, detail, children = tree
    fields = {field.name: field.ctype for field in getattr(ctype, "fields", ())}
    for index, child in enumerate(children):
        field_type = fields.get(detail[2][index]) if is_struct else None
        yield from _writes_within(getattr(ctype, "element", field_type), child)
