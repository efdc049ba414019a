"""Flattens a call's arguments, and puts them back together.

A framework must see every array of a call, even one inside a struct, a tuple or a view.
As in JAX's pytrees, the *leaves* are the values that hold no others, and the
*structure* says how they nest. For `f(x, size=(4, 8))`:

    leaves     [x, 4, 8]
    structure  (("size",), (None, ("tuple", None, (None, None))))

Exported graphs hold a structure's repr, so a structure is made only of literals. Dynamo
traces `flatten`, so that function must stay simple Python.
"""

from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any, NamedTuple

from ..arrays.array import is_view
from ..arrays.views import View
from ..modules.module import registry
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs

Leaves = Sequence[Any]

# How one argument nests. It is None for a leaf, and otherwise one of:
#   ("tuple", None, children)
#   ("view", the kind of view, (child,))
#   ("struct", (module name, class name, field names), children)
Tree = tuple[str, Any, tuple["Tree", ...]] | None

# The call's keywords, and a tree for each argument. Keyword arguments come last.
Structure = tuple[tuple[str, ...], tuple[Tree, ...]]


class Argument(NamedTuple):
    """One argument of a flattened call: how it nests, and the indices of its leaves."""

    tree: Tree
    leaves: range

    @property
    def leaf(self) -> int | None:
        """The index of this argument's leaf, even in a view. None for a container."""
        is_single = self.tree is None or self.tree[0] == "view"
        return self.leaves[0] if is_single else None


def is_container(kind: type) -> bool:
    """Return whether `flatten` looks inside values of this type."""
    # Dynamo cannot trace `hasattr` on an enum's class, or in torch 2.8 on NoneType.
    if issubclass(kind, (int, float, NoneType)):
        return False
    return issubclass(kind, (tuple, list)) or hasattr(kind, "__cudagen_module__")


def flatten(
    args: Args, kwargs: Kwargs, arrays: tuple[type, ...] = ()
) -> tuple[Structure, list[Any]]:
    """Split a call's arguments into their structure and their leaves.

    Instances of `arrays` are leaves, and their types are not looked at.
    """
    leaves: list[Any] = []
    trees = [
        _flatten_into(leaves, value, arrays) for value in (*args, *kwargs.values())
    ]
    return (tuple(kwargs), tuple(trees)), leaves


def _flatten_into(leaves: list[Any], value: Any, arrays: tuple[type, ...]) -> Tree:
    if isinstance(value, arrays) or not is_container(type(value)):
        leaves.append(value)
        return None
    if not isinstance(value, (tuple, list)):
        names = value.__cudagen_given__
        fields = [_flatten_into(leaves, getattr(value, name), arrays) for name in names]
        return "struct", (*value.__cudagen_class__, names), tuple(fields)
    if is_view(type(value)):
        return "view", value[1], (_flatten_into(leaves, value[0], arrays),)
    return "tuple", None, tuple([_flatten_into(leaves, item, arrays) for item in value])


def unflatten(structure: Structure, leaves: Leaves) -> tuple[Args, Kwargs]:
    """Rebuild the arguments that `flatten` took apart."""
    keywords, trees = structure
    values = leaves
    if any(trees):
        remaining = iter(leaves)
        values = [rebuild(tree, remaining) for tree in trees]
    count = len(values) - len(keywords)
    return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))


def rebuild(tree: Tree, leaves: Iterator[Any]) -> Any:
    """Rebuild one argument, taking as many leaves as it needs."""
    if tree is None:
        return next(leaves)
    kind, detail, children = tree
    parts = [rebuild(child, leaves) for child in children]
    if kind == "struct":
        module, name, fields = detail
        cls = registry[module].imported().namespace[name]
        return cls(**dict(zip(fields, parts, strict=True)))
    return View(parts[0], detail) if kind == "view" else tuple(parts)


def locate_arguments(structure: Structure) -> list[Argument]:
    """Return where each argument of a call lies among its leaves."""
    arguments, start = [], 0
    for tree in structure[1]:
        stop = start + count_leaves(tree)
        arguments.append(Argument(tree, range(start, stop)))
        start = stop
    return arguments


def count_leaves(tree: Tree) -> int:
    return 1 if tree is None else sum(map(count_leaves, tree[2]))


def constant(value: Any) -> Any:
    """Convert a leaf that is not an array to a built-in value with the same meaning.

    The result can be hashed and written as a literal, as a static argument must be.
    """
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, type) or type(value).__name__.lower().endswith("dtype"):
        return getattr(value, "__name__", str(value))
    if hasattr(value, "tolist"):  # A NumPy scalar, or a NumPy array that fills a vector
        items = value.tolist()
        return tuple(map(constant, value)) if type(items) is list else items
    number = plain_number(value)
    return memoryview(value).tobytes() if number is None else number
