"""One build of a module: its description, its images, and where they are loaded."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ..backends.protocol import Backend, Device, LoadedKernel, Program
from ..errors import Refusal
from ..schema.contracts import Contract
from ..schema.description import Description, KernelInfo
from ..schema.images import Image
from ..schema.targets import Target
from ..types.base import Score
from ..types.pointer import Pointer
from ..types.signature import Args, Kwargs, Signature
from ..types.table import TypeTable

if TYPE_CHECKING:
    from ..schema.effects import Effects, ModuleEffects

# A (kind, name) pair that identifies a kernel's overloads. The kind is "family", "name"
# or "symbol". A composite is found as a family of one, or by the kind "composite".
Key = tuple[str, str]


class Overload:
    """One signature of one kernel, in one build.

    Each C++ overload and each instance of a template is an `Overload`. A kernel whose
    signature differs between targets has one for each signature.
    """

    def __init__(self, build: "Build", info: KernelInfo) -> None:
        self.build, self.info = build, info
        self.name, self.family = info.name, info.name.partition("<")[0]
        self.display_name = f"{build.display_name}.{info.name}"
        self._loaded: dict[Device, LoadedKernel] = {}

    @cached_property
    def signature(self) -> Signature:
        fields = list(map(self.build.types.parameter, self.info.params))
        return Signature(self.display_name, fields)

    @property
    def contract(self) -> Contract | None:
        index = self.info.contract
        return None if index is None else self.build.description.contracts[index]

    @cached_property
    def effects(self) -> "Effects":
        """What the kernel may do to memory, as its PTX shows."""
        return self.build.effects.of(self.info.symbol)

    @property
    def is_general(self) -> bool:
        """Whether it has no `@require`, a condition that only a call can check."""
        return not (self.contract and self.contract.requires)

    def bind(self, args: Args, kwargs: Kwargs) -> dict[int, object]:
        """Return a launch's arguments by the index of their parameter."""
        return dict(enumerate(self.signature.bind(args, kwargs)))

    def score(self, index: int, value: object) -> Score:
        """Rate one argument of a launch, or raise TypeError if its type is wrong."""
        name, ctype, _ = self.signature.fields[index]
        closeness = 0
        try:
            closeness = ctype.closeness(value)
            ctype.convert(value, [])
        except Refusal as refusal:
            if refusal.kind is TypeError:  # Other errors wait until after ranking.
                refusal.within(name, ctype.name)
                raise refusal.error(self.display_name) from None
        if isinstance(ctype, Pointer):
            return Score(arrays=closeness)
        return Score(scalars=closeness)

    def lowest_target(self) -> tuple[int, int]:
        """Return a sort key for the lowest target that the overload was built for."""
        return min((Target.parse(t).rank() for t in self.info.usage), default=(0, 0))

    def built_for(self, device: Device) -> "Overload":
        """Return this kernel's overload for a device's target, or else this one."""
        program = self.build.load(device, self.display_name)
        alike = self, *self.build.find(("symbol", self.info.symbol))
        return next((each for each in alike if program.holds(each.info.usage)), self)

    def load(self, device: Device) -> LoadedKernel:
        """Return the kernel on a device, loading the build there if need be."""
        if device not in self._loaded:
            program = self.build.load(device, self.display_name)
            self._loaded.setdefault(device, program.kernel(self.info, self.signature))
        return self._loaded[device]


class Language(NamedTuple):
    """What a build needs from the language that it was compiled from."""

    # Makes the types of a description, given the module's classes by name.
    types: Callable[[Description, Mapping[str, Any]], TypeTable]
    # Returns the back end. It is a function so that wgpu is imported only at first use.
    backend: Callable[[], Backend]


class Build:
    """A module's code at one time. A reload installs another.

    An old build stays loaded, since a launch or a captured graph may still use it.
    """

    def __init__(
        self,
        display_name: str,
        language: Language,
        images: Sequence[Image],
        describe: Callable[["Build"], Description],
        classes: Mapping[str, Any],
    ) -> None:
        """Make a build. `describe` is called when the description is first needed.

        `classes` has the module's structs and enums, by name.
        """
        self.display_name, self.language, self.images = display_name, language, images
        self._describe, self.classes = describe, classes
        self.after_load: Sequence[Callable[[Build, Device], None]] = ()
        self._programs: dict[Device, Program] = {}
        self._lock = threading.RLock()

    @property
    def backend(self) -> Backend:
        return self.language.backend()

    @property
    def devices(self) -> list[Device]:
        """The devices that it has been loaded on."""
        return list(self._programs)

    @cached_property
    def description(self) -> Description:
        return self._describe(self)

    @cached_property
    def types(self) -> TypeTable:
        return self.language.types(self.description, self.classes)

    @cached_property
    def digest(self) -> bytes:
        """A hash of this build's images."""
        from hashlib import sha256  # It loads OpenSSL, which no launch needs.

        return sha256(repr(self.images).encode()).digest()

    @cached_property
    def effects(self) -> "ModuleEffects":
        """What its kernels may do to memory, as their PTX shows."""
        from ..schema.effects import ModuleEffects  # Few launches need to read PTX.

        variables = self.description.variables
        return ModuleEffects(
            self.images,
            {v.symbol for v in variables if self.types[v.type].holds_pointers},
            has_variables=any(not variable.const for variable in variables),
        )

    def find(self, key: Key) -> tuple[Overload, ...]:
        """Return the overloads that a key names.

        A family's overloads are in source order. One kernel's overloads are ordered by
        target, lowest first.
        """
        kind, name = key
        with self._lock:
            return self._overloads.get(
                ("family", name) if kind == "composite" else key, ()
            )

    @cached_property
    def _overloads(self) -> dict[Key, tuple[Overload, ...]]:
        found: defaultdict[Key, list[Overload]] = defaultdict(list)
        members = [*self.description.kernels, *self.description.composites]
        winners = self.description.winners
        for index, info in enumerate([*members, *winners]):
            overload = Overload(self, info)
            if index < len(members):  # A kernel that tuning added is in no family.
                found["family", overload.family].append(overload)
            found["name", info.name].append(overload)
            found["symbol", info.symbol].append(overload)
        for (kind, _), overloads in found.items():
            if kind != "family" and len(overloads) > 1:
                overloads.sort(key=Overload.lowest_target)
        return {key: tuple(overloads) for key, overloads in found.items()}

    def load(self, device: Device, display_name: str) -> Program:
        """Return the build's program on a device, loading it the first time.

        An error names `display_name`, which is the kernel or variable that needed it.
        """
        with self._lock:
            if device not in self._programs:
                self._programs[device] = device.load(self.images, display_name)
                for callback in list(self.after_load):
                    callback(self, device)
            return self._programs[device]
