"""Turns a model into the `Description` from which the runtime checks calls."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ...runtime.schema.contracts import Contract
from ...runtime.schema.description import (
    Description,
    KernelInfo,
    Placed,
    TypeInfo,
    VariableInfo,
)
from ...runtime.schema.instance_names import INT64
from .identifiers import ascii_name, identifier
from .module import Fields, Kernel, ModuleModel, Type
from .naming import Naming, field_names, name_everything


class Described(NamedTuple):
    """A finished module: its description, with the model and names behind it."""

    description: Description
    model: ModuleModel
    naming: Naming


def describe(model: ModuleModel) -> Described:
    """Name a module's contents, and describe them for the runtime."""
    naming = name_everything(model)
    types = _Types(naming)
    # The instances of a template share one contract, so each is stored once.
    contracts: dict[str, tuple[int, Contract]] = {}

    def info_of(k: Kernel, rank: int = 0) -> KernelInfo:
        params = types.placed(k.params)
        info = KernelInfo(k.name, k.symbol, k.aliases, params, k.needs, k.usage)
        if k.contract:
            index, _ = contracts.setdefault(
                repr(k.contract), (len(contracts), k.contract)
            )
            info = info._replace(contract=index, constants=k.constants, rank=rank)
        return info._replace(shader=k.shader)

    kernels = list(map(info_of, model.kernels, _ranks(model.kernels)))
    winners = list(map(info_of, model.winners))
    composites = list(map(info_of, model.composites))
    variables = [
        VariableInfo(v.name, v.symbol, v.const, types.key(v.type), v.targets)
        for v in model.variables
    ]
    for definition in model.definitions:
        types.key(definition)
    description = Description(
        kernels,
        variables,
        types.infos,
        _escaped_fields(model),
        [each for _, each in contracts.values()],
        winners,
        model.tuned,
        naming.unlisted,
        INT64 if any("long" in each.name for each in (*kernels, *winners)) else "long",
        composites,
    )
    return Described(description, model, naming)


def _escaped_fields(model: ModuleModel) -> dict[str, str]:
    """Map each escaped field name, such as `_u03b1`, to the real name.

    Old pickles hold the escaped names.
    """
    if not model.escapes_names:
        return {}
    names = sorted({name for type_ in model.definitions for name, _, _ in type_.fields})
    return {ascii_name(name): identifier(name) for name in names if not name.isascii()}


def _ranks(kernels: Sequence[Kernel]) -> list[int]:
    """Return the order in which a call tries each kernel within its family.

    That is source order, except that the members which `instantiate` lists are
    rearranged among themselves to follow the list.
    """
    families = defaultdict(list)
    ranks = [0] * len(kernels)
    for index, kernel in enumerate(kernels):
        families[kernel.family].append(index)
    for members in families.values():
        listed = [i for i in members if kernels[i].listed is not None]
        in_order = iter(sorted(listed, key=lambda i: kernels[i].listed or 0))
        for rank, index in enumerate(members):
            ranks[index if kernels[index].listed is None else next(in_order)] = rank
    return ranks


class _Types:
    """Builds a description's table of types, in which each has a unique key."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._keys: dict[Type, str] = {}
        self.infos: dict[str, TypeInfo] = {}

    def placed(self, fields: Fields) -> list[Placed]:
        """Return each field's Python name, type key and offset."""
        pairs = zip(field_names(fields), fields, strict=True)
        return [(name, self.key(type_), offset) for name, (_, type_, offset) in pairs]

    def key(self, type_: Type) -> str:
        """Add a type to the table, and return its key: its spelling, or `name#2`."""
        if type_ not in self._keys:
            key, serial, info = type_.spelled, 1, self._info(type_)
            while self.infos.setdefault(key, info) != info:
                serial += 1
                key = f"{type_.spelled}#{serial}"
            self._keys[type_] = key
        return self._keys[type_]

    def _info(self, t: Type) -> TypeInfo:
        info = TypeInfo(t.kind, t.ptx, means=t.means if t.means != t.spelled else None)
        if t.kind in ("int", "enum", "struct", "bytes", "sized"):
            info = info._replace(size=t.size, signed=t.signed)
        if t.kind in ("struct", "enum"):
            info = info._replace(class_=self._naming.class_of(t))
        if t.kind in ("float", "pointer"):
            info = info._replace(dtype=t.dtype, const=t.const, vector=t.vector)
        if t.kind == "pointer":
            info = info._replace(align=t.align, stores=t.stores, stride=t.stride)
            pointee = t.origin and self._naming.classes_by_origin.get(t.origin)
            info = info._replace(pointee=pointee or "")
        if t.element:
            element = self.key(t.element)
            info = info._replace(element=element, length=t.count, stride=t.stride)
        if t.kind == "struct" and t.origin:
            fields = self.placed(t.fields)
            info = info._replace(tag=t.origin.tag, vector=t.vector, fields=fields)
            info = info._replace(is_tag=t.is_tag, values=t.values)
        if t.like:
            info = info._replace(like=self.key(t.like))
        if t.view:
            order, extents, sizes, width = t.view
            info = info._replace(order=order, extents=extents, size=width)
            info = info._replace(fields=self.placed(sizes))
        return info
