"""One copied call on the GPU, which any variant of its kernel can run, many times."""

from collections.abc import Mapping
from typing import NamedTuple

from ...runtime.arrays.array import Array
from ...runtime.backends.cuda import driver
from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.backends.protocol import Timer
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.calls import Call, run
from ...runtime.frameworks.arguments import unflatten
from ...runtime.modules.module import Module, registry
from ...runtime.schema.description import VariableInfo
from .calls import CopiedArray, CopiedCall
from .code import Runnable
from .memory import USUAL, FencedCopy, Filler, Region, byte_range


class Loaded(NamedTuple):
    """A runnable, and the module that was made from its code."""

    runnable: Runnable
    module: Module


class Stage:
    """The arrays of a call, each between two guard zones, or *fences*.

    Attributes:
        call: The call, without the bytes of its regions.
        copies: The memory of each region.
    """

    def __init__(
        self, call: CopiedCall, device: CudaDevice, filler: Filler = USUAL
    ) -> None:
        self.call = call._replace(regions=())
        self._device, self._filler = device, filler
        self.copies = [
            FencedCopy(region, filler.for_array(number))
            for number, region in enumerate(call.regions)
        ]
        self._written = [self.copies[each.region] for each in call.results.values()]
        for copy in self._written:
            copy.make_restorable()
        self._scratch: dict[str, FencedCopy] = {}
        self._calls: dict[int, Call] = {}

    def free(self) -> None:
        for copy in *self.copies, *self._scratch.values():
            copy.free()

    def array(self, copied: CopiedArray) -> Array:
        """Return one of the call's arrays, where it lies on the GPU."""
        address = self.copies[copied.region].address + copied.offset
        return self._array_at(address, copied.dtype, copied.shape, copied.strides)

    def fresh_binding(self, loaded: Loaded, filler: Filler | None = None) -> Binding:
        """Undo all that earlier launches wrote, and bind the call to a kernel."""
        call, filler = self._read(loaded), filler or self._filler
        build = loaded.module.build()
        program = build.load(self._device, build.display_name)
        for variable in self._variables_of(loaded.module):
            data = self.call.variables[variable.name]
            program.write(variable, data, build.display_name)
        for copy in self._written:
            copy.restore(filler)
        # The first binding tells which scratch arrays this kernel needs.
        binding = call.choose(Binding)
        scratch = {
            name: self._scratch_array(name, shape, dtype, filler)
            for name, (shape, dtype) in binding.made.items()
        }
        return Binding(binding.member, binding.given | scratch, call.dtype, call.device)

    def run(self, binding: Binding, timer: Timer | None = None) -> bool:
        """Make the call and wait for it. Return whether its grid had any blocks."""
        outcome = run(binding, timer)
        driver.call_directly("cuCtxSynchronize", "running it")
        return bool(outcome.submission)

    def repair_fences(self) -> list[str]:
        """Restore the fences, and return the arrays whose fences were overwritten."""
        copies = *self.copies, *self._scratch.values()
        return [copy.name for copy in copies if copy.repair_fences()]

    def changed_variables(self, module: Module) -> Mapping[str, bytes]:
        """Return the new value of each variable that the last launch changed."""
        build, changed = module.build(), {}
        program = build.load(self._device, build.display_name)
        for variable in self._variables_of(module):
            before = self.call.variables[variable.name]
            after = program.read(variable, len(before), build.display_name)
            if after != before:
                changed[variable.name] = after
        return changed

    def _read(self, loaded: Loaded) -> Call:
        if id(loaded) not in self._calls:
            # A struct is rebuilt from its module's name, so that name must lead to this
            # module's classes.
            registry.update(dict.fromkeys(self.call.struct_modules, loaded.module))
            leaves = [
                self.array(leaf) if isinstance(leaf, CopiedArray) else leaf
                for leaf in self.call.leaves
            ]
            arguments = unflatten(self.call.structure, leaves)
            self._calls[id(loaded)] = loaded.runnable.read(loaded.module, *arguments)
        return self._calls[id(loaded)]

    def _variables_of(self, module: Module) -> list[VariableInfo]:
        """Return the variables that the call has values for."""
        build, values = module.build(), self.call.variables
        return [
            each
            for each in build.description.variables
            if each.name in values
            and len(values[each.name]) == build.types[each.type].size
        ]

    def _scratch_array(
        self, name: str, shape: tuple[int, ...], dtype: str, filler: Filler
    ) -> Array:
        if result := self.call.results.get(name):  # A backward kernel takes it.
            if (result.shape, result.dtype) != (shape, dtype):
                raise ValueError(
                    f"tuning: {name} would be {dtype} of shape {shape}, but the"
                    f" backward kernel takes {result.dtype} of shape {result.shape}"
                )
            return self.array(result)
        _, size = byte_range(0, dtype, shape)
        if name in self._scratch and self._scratch[name].size != size:
            self._scratch.pop(name).free()
        if name not in self._scratch:
            own = self._filler.for_array(len(self.copies) + len(self._scratch))
            self._scratch[name] = FencedCopy(Region(name, dtype, size), own)
        self._scratch[name].restore(filler)
        return self._array_at(self._scratch[name].address, dtype, shape)

    def _array_at(
        self,
        address: int,
        dtype: str | None,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
    ) -> Array:
        array = Array(address, dtype, shape, self._device.id, not strides, None, None)
        array.strides = strides
        return array
