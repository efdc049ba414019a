"""`Entry`, the object that stands for a shader's `@compute` function."""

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

# The back end needs wgpu and NumPy, which are optional, so it is imported late.
if TYPE_CHECKING:
    from ..backends.wgpu.plans import CallPlans, DispatchPlans

_ONE_THREAD = 1, 1, 1  # A shader has its own workgroup size, so no block is given.


class Entry(KernelBase[Call]):
    """A `@compute` function of a WGSL shader.

    Dispatch it as `entry[groups](...)`, with an argument for each resource that it
    uses. If it has a contract, you can also call it as a function. wgpu and NumPy are
    imported when it first runs.

    Attributes:
        name: The function's name in the shader.

    Example:
        ```python
        scores = search.dot_rows(matrix, query)

        sizes = search.Sizes(rows=100, cols=8)
        search.dot_rows[2](sizes, matrix, query, scores)
        ```
    """

    _HOW_TO_LAUNCH = "a count of workgroups: call it as entry[groups](...)"

    def __init__(self, module: Module, key: Key, name: str) -> None:
        super().__init__(module, key, name)
        module.after_install.append(self._forget)

    def __getitem__(self, groups: Extent) -> Call:
        """Choose how many workgroups to dispatch.

        Args:
            groups: The count of workgroups along one, two or three axes.

        Returns:
            A function that takes the entry's arguments, and dispatches it.

        Example:
            ```python
            search.dot_rows[2](sizes, matrix, query, scores)
            ```
        """
        config = Config(dimensions(self._display_name, "groups", groups), _ONE_THREAD)
        return partial(self._launch, config)  # type: ignore[return-value]

    def configure(
        self,
        groups: Extent,
        device: object = None,
        overrides: Mapping[Any, float] | None = None,
    ) -> Call:
        """Choose the workgroups, the device and the overrides of a dispatch.

        Args:
            groups: The count of workgroups along one, two or three axes.
            device: A `wgpu.GPUDevice`. The default is the device of the arguments, or
                else `cudagen.wgpu.default_device()`.
            overrides: Values for the shader's `override` constants, by name or `@id`.

        Returns:
            A function that takes the entry's arguments, and dispatches it. It can be
            kept, and shared by threads.

        Raises:
            ValueError: The shader has no such override.

        Example:
            ```python
            halved = search.dot_rows.configure(2, overrides={"SCALE": 0.5})
            halved(sizes, matrix, query, scores)
            ```
        """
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
        """Call the entry as the function that its contract describes.

        Args:
            *args: The contract's inputs.
            **kwargs: Inputs by name, and any outputs that you provide yourself.

        Returns:
            None, the only output, or a tuple of the outputs. They are device arrays if
            any argument is one, and NumPy arrays otherwise.

        Raises:
            TypeError: The entry has no contract, or an argument has the wrong type.
            ValueError: The arguments break the contract.

        Example:
            ```python
            scores = search.dot_rows(matrix, query)
            ```
        """
        plans = self._call_plans
        if (result := plans.replay(args, kwargs)) is not plans.MISSED:
            return result
        function = self._function()
        call = function.read(args, kwargs, has_driver=True)
        binding, arrays, submission = outcome = function.run(call, args, kwargs)
        # Learn a plan only if no reload has replaced the build since this call began.
        if submission and binding.member is plans.member:
            given = binding.member.bind(args, kwargs)
            plans.learn(given, binding, arrays, submission.prepared)
        return function.results(outcome)

    @property
    def params(self) -> tuple[Param, ...]:
        """The `name` and `ctype` of each resource that the entry uses, in order."""
        return self._dispatcher.overloads[0].signature.params

    @property
    def workgroup_size(self) -> Dimensions:
        """A workgroup's threads along each axis, before a dispatch's overrides."""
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
                plans.learn(
                    config, checked.arguments, checked.bounds, submission.prepared
                )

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
