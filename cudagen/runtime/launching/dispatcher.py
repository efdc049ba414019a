"""The full path of a launch. It alone raises."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, cast

from ..arrays.array import COPIED, DEVICE, Array
from ..arrays.readers import readers
from ..common.errors import CudaError, Refusal
from .build import Args, Build, Checked, Key, Kwargs, Prototype
from .config import Config

if TYPE_CHECKING:
    from .back_end import LoadedKernel, Timer

Prototypes = tuple[Prototype, ...]


class Dispatcher:
    """Takes the calls of one kernel or family to the build that is current."""

    def __init__(self, title: str, key: Key, build: Callable[[], Build]) -> None:
        self.title, self.key, self.build = title, key, build
        self.choices: dict[Hashable, Prototype] = {}

    def prototypes(self) -> Prototypes:
        if found := self.build().find(self.key):
            return found
        raise CudaError(f"{self.title} is no longer in its module, which was reloaded")

    def prototypes_on(self, device: int, among: Prototypes) -> Prototypes:
        """Those in the image that this device runs; all, if it has none of them."""
        loaded = among[0].build.load(device, self.title)
        return tuple(each for each in among if loaded.holds(each.info.usage)) or among

    def present(self, device: Callable[[], int] | None) -> Prototypes:
        """Those that a call can run. `device` is asked only if the targets differ.

        With none, they are the lowest target's, and no driver is needed.
        """
        every = self.prototypes()
        targets = every[0].info.usage.keys()
        if len(every) == 1 or all(each.info.usage.keys() == targets for each in every):
            return every
        if device:
            return self.prototypes_on(device(), every)
        lowest = next(iter(min(every, key=Prototype.lowest_rank).info.usage))
        return tuple(each for each in every if lowest in each.info.usage)

    def functions(self) -> list[Prototype]:
        """Those with a contract, in the order in which a call tries them."""
        found = (each for each in self.prototypes() if each.info.contract is not None)
        return sorted(found, key=lambda each: each.info.rank)

    def launch(
        self, config: Config, args: Args, kwargs: Kwargs, timer: Timer | None = None
    ) -> tuple[Checked, LoadedKernel | None]:
        checked = self._check(args, kwargs, config if config.grid[0] else None)
        loaded = submit(checked, config, timer)
        if loaded and any(a.library and a.library.note_write for a in checked.arrays):
            from .writes import note_write, written_by

            for held in written_by(checked):
                note_write(held.value)
        return checked, loaded

    def pack(self, args: Args, kwargs: Kwargs) -> bytes:
        prototype, args, values, arrays, _ = self._check(args, kwargs, None)
        signature = prototype.signature
        signature.refuse_two_devices(args, arrays)
        if any(array.locked == COPIED for array in arrays):
            raise ValueError(
                f"{signature.title}: an argument is {COPIED}, and is freed as pack "
                "returns; pass an array that its library can share"
            )
        return signature.layout.pack(*values)

    def names(self) -> tuple[str, ...] | None:
        """Those of the parameters, if every prototype has the same."""
        lists = {
            tuple(p.name for p in each.signature.params) for each in self.prototypes()
        }
        return lists.pop() if len(lists) == 1 else None

    def _check(self, args: Args, kwargs: Kwargs, config: Config | None) -> Checked:
        every = self.prototypes()
        if len(every) == 1 and self.key[0] != "family":
            checked = every[0].check(args, kwargs)
        else:
            checked = self._choose_present(args, kwargs, config)
        if bounds := checked.prototype.bounds:
            bounds.check(checked.args, checked.values, will_run=config is not None)
        return checked

    def _choose_present(
        self, args: Args, kwargs: Kwargs, config: Config | None
    ) -> Checked:
        def device() -> int:
            arrays = _arrays_among((*args, *kwargs.values()))
            return self.build().back_end.place(arrays, cast(Config, config))

        present = self.present(config and device)
        try:
            return self._choose(present, args, kwargs)
        except TypeError as refusal:
            if self.key[0] != "family" or present is self.prototypes():
                raise
            try:  # If a member for another GPU fits, loading it will say which GPU.
                return self._choose(self.prototypes(), args, kwargs)
            except TypeError:
                raise refusal from None

    def _choose(self, among: Prototypes, args: Args, kwargs: Kwargs) -> Checked:
        if len(among) == 1 and self.key[0] != "family":
            return among[0].check(args, kwargs)
        return _chooser()(self.title, among, args, kwargs, self.choices)


@cache
def _chooser() -> Callable[..., Checked]:
    from .choice import choose  # Only families need it.

    return choose


def submit(
    checked: Checked,
    config: Config,
    timer: Timer | None,
    before: Callable[[], None] | None = None,
) -> LoadedKernel | None:
    """`before` runs once nothing is left to refuse. An empty grid loads nothing."""
    prototype, args, values, arrays, _ = checked
    signature, loaded = prototype.signature, None
    if config.grid[0]:
        device = prototype.build.back_end.place(arrays, config)
        for array in arrays:
            if array.device is None and array.address and array.memory is DEVICE:
                raise TypeError(
                    f"{signature.title}: {signature.param_holding(args, array)} got "
                    "memory that CUDA does not know; pass an array that is on the GPU"
                )
            if array.device not in (device, None):
                signature.refuse_two_devices(args, arrays)
        loaded = prototype.load(device)
    if before:
        if loaded:
            loaded.check(config)
        before()
    if loaded:
        loaded.submit(config, values, arrays, timer)
    return loaded


def _arrays_among(values: Args) -> list[Array]:
    arrays: list[Array] = []
    for value in values:
        with suppress(Refusal):  # The check that follows will name it.
            if struct := getattr(value, "__cudagen_type__", None):
                struct.convert(value, arrays)
            elif array := readers[type(value)](value):
                arrays.append(array)
    return arrays
