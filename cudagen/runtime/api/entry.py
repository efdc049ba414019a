"""The object that stands for a shader's compute entry."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

from ..backends.wgpu.types import checked_overrides
from ..config import Config, dimensions
from ..modules.build import Key
from ..modules.module import Module
from ..schema.description import Dimensions
from ..types.signature import Param
from .base import Call, Extent, KernelBase

if TYPE_CHECKING:
    from ..backends.wgpu.plans import CallPlans, DispatchPlans

_ONE_THREAD = 1, 1, 1  # A shader has its own workgroup size, so no block is given.


class Entry(KernelBase[Call]):
    """A shader's `@compute` function. wgpu and NumPy are imported when it first runs."""

    _HOW_TO_LAUNCH = "a count of workgroups: call it as entry[groups](...)"

    def __init__(self, module: Module, key: Key, name: str) -> None:
        super().__init__(module, key, name)
        module.after_install.append(self._forget)

    def __getitem__(self, groups: Extent) -> Call:
        """`entry[x]`, `entry[x, y]` or `entry[x, y, z]`, counted in workgroups."""
        config = Config(dimensions(self._display_name, "groups", groups), _ONE_THREAD)
        return partial(self._launch, config)  # type: ignore[return-value]

    def configure(
        self,
        groups: Extent,
        device: object = None,
        overrides: Mapping[Any, float] | None = None,
    ) -> Call:
        """The full dispatch. The result can be kept, and shared by threads."""
        from ..backends.wgpu.devices import checked_device

        name, info = self._display_name, self._dispatcher.overloads[0].info
        config = Config(
            dimensions(name, "groups", groups),
            _ONE_THREAD,
            device=checked_device(name, device),
            overrides=checked_overrides(name, info, overrides or {}),
        )
        return cast(Call, partial(self._launch, config))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        plans = self._call_plans
        if (result := plans.replay(args, kwargs)) is not plans.MISSED:
            return result
        function = self._function()
        binding, arrays, submission = outcome = function.run(args, kwargs)
        if submission and binding.member is plans.member:  # It may have been reloaded.
            given = binding.member.bind(args, kwargs)
            plans.learn(given, binding, arrays, submission.prepared)
        return function.results(outcome)

    @property
    def params(self) -> tuple[Param, ...]:
        """The `name` and `ctype` of each resource that it uses."""
        return self._dispatcher.overloads[0].signature.params

    @property
    def workgroup_size(self) -> Dimensions:
        """With each override as `SPIRV` has it."""
        return cast(Dimensions, self._dispatcher.overloads[0].info.needs.block)

    def __repr__(self) -> str:
        return f"<entry {self._display_name}{self._dispatcher.overloads[0].signature}>"

    def _launch(self, config: Config, /, *args: Any, **kwargs: Any) -> None:
        plans = self._dispatch_plans
        if kwargs:
            args = plans.signature.bind(args, kwargs)
        if not plans.replay(config, args):
            checked, submission = self._dispatcher.launch(config, args, {})
            if submission and checked.arguments.signature is plans.signature:
                plans.learn(config, args, checked.bounds, submission.prepared)

    @cached_property
    def _dispatch_plans(self) -> "DispatchPlans":
        from ..backends.wgpu.plans import DispatchPlans

        return DispatchPlans(self._dispatcher.overloads[0])

    @cached_property
    def _call_plans(self) -> "CallPlans":
        members = self._function().members
        from ..backends.wgpu.plans import CallPlans

        return CallPlans(members[0])

    def _forget(self) -> None:
        """Drop the plans, which belong to one build."""
        for name in "_dispatch_plans", "_call_plans":
            vars(self).pop(name, None)

    def _launch_lines(self, has_contract: bool) -> list[str]:
        return [f"{self.name}[groups]{self._dispatcher.overloads[0].signature}"]
