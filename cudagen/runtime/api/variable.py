"""`Variable`, the object that stands for a `__device__` or `__constant__` variable."""

import sys
import warnings
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from ..arrays.array import Array
from ..arrays.readers import is_dynamo_watching
from ..backends.protocol import Device
from ..config import NOTHING, Config, device_ordinal
from ..errors import CudaError, refusals_of
from ..frameworks.torch import hooks as torch_hooks
from ..modules.build import Build
from ..modules.module import Module
from ..schema.description import VariableInfo
from ..types.signature import by_device

Value = TypeVar("Value")


class _Assigned(NamedTuple):
    """What `set` last wrote on one device, kept so that a reload can write it again."""

    value: object
    # `arrays` and `value` keep alive the memory that `data` points to.
    arrays: list[Array]
    data: bytes
    identity: Hashable  # the `identity` of the variable's type


class Variable(Generic[Value]):
    """A `__device__` or `__constant__` variable, of which each GPU has its own copy.

    `get` and `set` wait until the GPU is idle, so neither belongs in a hot loop or a
    graph capture. A value that was set is set again when the module is reloaded.

    Attributes:
        name: The variable's C++ name.

    Example:
        ```python
        shapes.gains.set([10, 0])
        assert shapes.gains.get() == [10, 0]
        ```
    """

    def __init__(self, module: Module, name: str) -> None:
        self.name = name
        self._module, self._display_name = module, f"{module.display_name}.{name}"
        self._assigned: dict[Device, _Assigned] = {}
        module.after_load.append(self._restore)

    def __repr__(self) -> str:
        return f"<variable {self._display_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as an attribute of its module. Its value stays on the device."""
        module = self._module
        name = next(key for key, value in module.namespace.items() if value is self)
        home = module.compiled.public if module.compiled else sys.modules[module.name]
        return getattr, (home, name)

    def get(self, device: object = None) -> Any:
        """Read the variable, once the GPU is idle.

        Args:
            device: The GPU whose copy to read. The default is the current one.

        Returns:
            A number, an enumerator or a struct; a tuple for a vector; a list for an
            array; or a `ctypes.c_void_p` for a pointer.

        Example:
            ```python
            first, second = shapes.gains.get()
            ```
        """
        if is_dynamo_watching():
            from ..frameworks.torch.dynamo import between_graphs

            return between_graphs(Variable.get, self, device)
        self._refuse_recording("get")
        build, placed = self._module.build(), self._device([], device)
        info = self._copies_on(build, placed)[0]
        ctype, loaded = build.types[info.type], build.load(placed, self._display_name)
        return ctype.decode(loaded.read(info, ctype.size, self._display_name))

    def set(self, value: Value, device: object = None) -> None:
        """Write the variable, once the GPU is idle.

        Args:
            value: Anything that a parameter of the variable's type takes. Arrays that
                it points to are kept alive.
            device: The GPU whose copy to write. The default is the one that holds those
                arrays, or else the current one.

        Raises:
            TypeError: The variable is `const`, or the value has the wrong type.
            ValueError: The value has the wrong size, or its arrays are on another GPU.
            OverflowError: A number does not fit.

        Example:
            ```python
            shapes.gains.set([10, 0], device=0)
            ```
        """
        if is_dynamo_watching():
            from ..frameworks.torch.dynamo import between_graphs

            between_graphs(Variable.set, self, value, device)
            return
        self._refuse_recording("set")
        build = self._module.build()
        arrays: list[Array] = []
        copies, refusals = self._copies(build), []
        # The value's arrays choose the device, and only the device tells which target's
        # type applies. So first read the value as each target's type. At least one must
        # accept it.
        for info in copies:
            try:
                self._encode(build, info, value, arrays)
            except (TypeError, ValueError, OverflowError) as refusal:
                refusals.append(refusal)
        if len(refusals) == len(copies):
            raise refusals[0]
        self._assign(build, self._device(arrays, device), value, None)

    def _refuse_recording(self, method: str) -> None:
        """Raise while a framework records a graph, which would omit `get` and `set`."""
        if sys.modules.get("jax"):
            from ..frameworks.jax.state import before_access

            before_access(self._module, self._display_name, method)
        torch_hooks.before_access(self._display_name, method)

    def _device(self, arrays: list[Array], device: object) -> Device:
        given = device_ordinal(self._display_name, device)
        config = Config(NOTHING, NOTHING, device=given)
        placed = self._module.build().backend.place(arrays, config)
        known = {placed.id if given is None else given, *by_device(arrays)}
        if len(known) > 1:
            spanned = sorted(known, key=str)
            raise ValueError(
                f"{self._display_name}: the value spans the devices {spanned}"
            )
        return placed

    def _restore(self, build: Build, device: Device) -> None:
        """Write the value that was last `set` to a newly loaded build."""
        if earlier := self._assigned.pop(device, None):
            try:
                self._assign(build, device, earlier.value, earlier)
            except (TypeError, ValueError, OverflowError, CudaError) as error:
                warnings.warn(f"a value was lost in the reload: {error}", stacklevel=1)

    def _assign(
        self, build: Build, device: Device, value: object, earlier: _Assigned | None
    ) -> None:
        """Write a value to each copy on a device. `earlier` is given after a reload."""
        copies = self._copies_on(build, device)
        loaded = build.load(device, self._display_name)
        arrays: list[Array] = []
        encoded = [self._encode(build, info, value, arrays) for info in copies]
        for info, data in zip(copies, encoded, strict=True):
            identity = build.types[info.type].identity
            # Prefer the bytes that were written, as `value` may have changed since.
            if earlier and earlier.identity == identity:
                data, arrays = earlier.data, earlier.arrays
            loaded.write(info, data, self._display_name, arrays)
            self._assigned[device] = _Assigned(value, arrays, data, identity)

    def _copies(self, build: Build) -> list[VariableInfo]:
        """Return every variable of this name.

        Its type may differ between targets, and each linked file has its own copy of a
        `static` variable.
        """
        found = [each for each in build.description.variables if each.name == self.name]
        if not found:
            raise CudaError(f"{self._display_name} is no longer in its reloaded module")
        return found

    def _copies_on(self, build: Build, device: Device) -> list[VariableInfo]:
        copies, loaded = self._copies(build), build.load(device, self._display_name)
        return [each for each in copies if loaded.holds(each.targets)] or copies[:1]

    def _encode(
        self, build: Build, info: VariableInfo, value: object, arrays: list[Array]
    ) -> bytes:
        if info.const:
            raise TypeError(
                f"{self._display_name} is const, so kernels may have its value compiled"
                " in; remove the const to set it"
            )
        ctype = build.types[info.type]
        with refusals_of(self._display_name, "value", ctype.name):
            return ctype.encode(value, arrays)
