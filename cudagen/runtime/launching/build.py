"""One build of a module: its description, its images, and where they are loaded."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..arrays.array import Array
from ..common.tuples import NamedTuple
from ..description.formats import families_of
from ..description.images import Image
from ..description.schema import Description, KernelInfo
from ..description.targets import Target
from ..types.signature import Signature
from ..types.table import TypeTable

if TYPE_CHECKING:
    from ..description.effects import Effects, ModuleEffects
    from .back_end import BackEnd, LoadedBuild, LoadedKernel

# How a kernel object finds its prototypes: by "family", "name" or "symbol".
Key = tuple[str, str]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Checked(NamedTuple):
    prototype: Prototype
    args: Args  # in the order of the parameters
    values: list[Any]  # for the signature's layout
    arrays: list[Array]
    repeatable: bool  # Arguments of the same types and dtypes pick the same prototype.


class Prototype:
    """One signature of one kernel. It belongs to its build, and so do its bytes."""

    def __init__(self, build: Build, info: KernelInfo) -> None:
        self.build, self.info = build, info
        self.name, self.family = info.name, info.name.partition("<")[0]
        self._loaded: dict[int, LoadedKernel] = {}

    @cached_property
    def signature(self) -> Signature:
        build = self.build
        fields = list(map(build.types.field, self.info.params))
        title = f"{build.title}.{self.name}"
        return Signature(title, fields, build.description.renamed)

    @property
    def contract(self) -> Any:
        index = self.info.contract
        return None if index is None else self.build.description.contracts[index]

    @cached_property
    def bounds(self) -> Any:
        """What checks the sizes of a raw launch, if it has a contract."""
        return self.contract and self.build.bounds_of(self)

    @cached_property
    def effects(self) -> Effects:
        """What the kernel may do to memory, as its PTX shows."""
        return self.build.effects.of(self.info.symbol)

    @property
    def is_general(self) -> bool:
        """Whether it has no @require, which only a function's call can judge."""
        return not getattr(self.contract, "requires", ())

    def check(self, args: Args, kwargs: Kwargs) -> Checked:
        signature = self.signature
        args = signature.bind(args, kwargs)
        arrays: list[Array] = []
        return Checked(self, args, signature.check(args, arrays), arrays, not kwargs)

    def lowest_rank(self) -> tuple[int, int]:
        return min((Target.parse(t).rank() for t in self.info.usage), default=(0, 0))

    def load(self, device: int) -> LoadedKernel:
        if device not in self._loaded:
            loaded = self.build.load(device, self.signature.title)
            self._loaded.setdefault(device, loaded.kernel(self.info, self.signature))
        return self._loaded[device]


class Build:
    """It stays loaded after a reload: a launch or a captured graph may still use it."""

    def __init__(
        self,
        title: str,
        back_end: BackEnd,
        images: Sequence[Image],
        describe: Callable[[Build], Description],
        classes: Mapping[str, Any],
        bounds_of: Callable[[Prototype], Any] = lambda prototype: None,
    ) -> None:
        self.title, self.back_end, self.images = title, back_end, images
        self._describe, self.classes, self.bounds_of = describe, classes, bounds_of
        self.after_load: Sequence[Callable[[Build, int], None]] = ()
        self._loaded: dict[int, LoadedBuild] = {}
        self._found: dict[Key, tuple[Prototype, ...]] = {}
        self._lock = threading.RLock()

    @cached_property
    def description(self) -> Description:
        return self._describe(self)

    @cached_property
    def digest(self) -> bytes:
        """Of its code."""
        from hashlib import sha256

        return sha256(repr(self.images).encode()).digest()

    @cached_property
    def effects(self) -> ModuleEffects:
        from ..description.effects import ModuleEffects

        variables = self.description.variables
        return ModuleEffects(
            [image.data().decode() for image in self.images if image.kind == "ptx"],
            {v.symbol for v in variables if self.types[v.type].holds_pointers},
            has_variables=any(not variable.const for variable in variables),
        )

    @cached_property
    def types(self) -> TypeTable:
        return TypeTable(self.description.types, self.classes, self.back_end.reach)

    def find(self, key: Key) -> tuple[Prototype, ...]:
        """A family is in source order; all else has its lowest target first."""
        kind, name = key
        if key not in self._found:
            # Only the kernels that a program asks for are read.
            every = kind == "symbol"
            with self._lock:
                for family in list(self._unread) if every else [name.partition("<")[0]]:
                    self._read(family)
        return self._found.get(key, ())

    @cached_property
    def _unread(self) -> dict[str, list[int]]:
        """By family, the numbers of the kernels, and then of the winners."""
        members, winners = self.description.kernels, self.description.winners
        numbers = defaultdict(list)
        for number, family in enumerate(families_of(members) + families_of(winners)):
            numbers[family].append(number)
        return numbers

    def _read(self, family: str) -> None:
        found: defaultdict[Key, Any] = defaultdict(list)
        members, winners = self.description.kernels, self.description.winners
        for number in self._unread.get(family, ()):
            is_member = number < len(members)
            info = members[number] if is_member else winners[number - len(members)]
            prototype = Prototype(self, info)
            if is_member:
                found["family", family].append(prototype)
            found["name", info.name].append(prototype)
            found["symbol", info.symbol].append(prototype)
        for key, prototypes in found.items():
            if len(prototypes) > 1 and key[0] != "family":
                prototypes.sort(key=Prototype.lowest_rank)
            found[key] = tuple(prototypes)
        # Last, so that an interrupt leaves the family to be read again.
        self._found.update(found)
        self._unread.pop(family, None)

    def load(self, device: int, title: str) -> LoadedBuild:
        with self._lock:
            if device not in self._loaded:
                self._loaded[device] = self.back_end.load(self.images, device, title)
                for callback in list(self.after_load):
                    callback(self, device)
            return self._loaded[device]
