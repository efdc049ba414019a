"""A call's arguments as a flat list of leaves, and a layout that puts them back.

Frameworks must see every array, also one within a struct, a tuple or a view. Dynamo
traces `flatten`, so that stays plain Python.
"""

from collections.abc import Iterator, Sequence
from types import NoneType
from typing import Any

from ..arrays.array import is_view
from ..arrays.views import View
from ..modules.module import registry
from ..types.numbers import plain_number
from ..types.signature import Args, Kwargs

# None for a leaf. Else "tuple", "view" or "struct"; what makes one; its parts' trees.
Tree = Any
# The keywords, and a tree for each argument. Its repr is a literal.
Layout = tuple[tuple[str, ...], tuple[Tree, ...]]


def is_container(kind: type) -> bool:
    # Dynamo cannot ask more of an enum's class, nor in torch 2.8 of None's.
    if issubclass(kind, (int, float, NoneType)):
        return False
    return issubclass(kind, (tuple, list)) or hasattr(kind, "__cudagen_module__")


def flatten(args: Args, kwargs: Kwargs) -> tuple[Layout, list[Any]]:
    leaves: list[Any] = []
    trees = [_tree(value, leaves) for value in (*args, *kwargs.values())]
    return (tuple(kwargs), tuple(trees)), leaves


def _tree(value: Any, leaves: list[Any]) -> Tree:
    kind = type(value)
    if not is_container(kind):
        leaves.append(value)
        return None
    if not isinstance(value, (tuple, list)):
        names = value.__cudagen_given__
        trees = [_tree(getattr(value, name), leaves) for name in names]
        return "struct", (*value.__cudagen_class__, names), tuple(trees)
    if is_view(kind):
        return "view", value[1], (_tree(value[0], leaves),)
    return "tuple", None, tuple([_tree(each, leaves) for each in value])


def unflatten(layout: Layout, leaves: Sequence[Any]) -> tuple[Args, Kwargs]:
    (keywords, trees), remaining = layout, iter(leaves)
    values = [grown(tree, remaining) for tree in trees] if any(trees) else leaves
    count = len(values) - len(keywords)
    return tuple(values[:count]), dict(zip(keywords, values[count:], strict=True))


def grown(tree: Tree, leaves: Iterator[Any]) -> Any:
    if tree is None:
        return next(leaves)
    kind, maker, trees = tree
    parts = [grown(each, leaves) for each in trees]
    if kind == "struct":
        module, name, fields = maker
        cls = registry[module].imported().namespace[name]
        return cls(**dict(zip(fields, parts, strict=True)))
    return View(parts[0], maker) if kind == "view" else tuple(parts)


def count_leaves(tree: Tree) -> int:
    return 1 if tree is None else sum(map(count_leaves, tree[2]))


def constant(value: Any) -> Any:
    """A leaf that is no array, as a value of Python's own that means the same."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, type) or type(value).__name__.lower().endswith("dtype"):
        return getattr(value, "__name__", str(value))
    if hasattr(value, "tolist"):  # NumPy's scalars, and its arrays as vectors
        items = value.tolist()
        return tuple(map(constant, value)) if type(items) is list else items
    number = plain_number(value)
    return memoryview(value).tobytes() if number is None else number
