"""`torch_op`, which makes a torch operator of a plain launch."""

from collections.abc import Callable
from typing import Any

from ..frozen import frozen
from .kernel import Launchable


def torch_op(kernel: Launchable[Any], launch: Callable[..., tuple[Any, ...]]) -> Any:
    """Make a `torch.library` operator that launches a kernel.

    Use it for a kernel with no contract, so that `torch.compile` and `torch.export` can
    trace the launch. A kernel that has a contract works under them as it is. Make the
    operator once, outside the compiled function.

    The operator has no derivative, and a backward pass through it raises
    `NotImplementedError`. To train, call two operators from a
    `torch.autograd.Function`.

    Args:
        kernel: A kernel or family whose parameters are pointers, numbers and vectors.
        launch: A function that gets the kernel's arguments, by position, and returns
            `(grid, block)` or `(grid, block, shared)`. An empty grid launches nothing.

    Returns:
        An operator that takes the kernel's arguments, mutates the tensors that it gets
        for non-const pointers, and returns None. It can be copied and pickled.

    Raises:
        TypeError: `kernel` is not a kernel, or takes a type that torch cannot pass,
            such as a struct.
        ImportError: torch is missing, or older than 2.8.

    Example:
        ```python
        scale = cudagen.torch_op(ops.scale, lambda n, by, x, y: ((n + 255) // 256, 256))


        @torch.compile(fullgraph=True)
        def doubled(x):
            y = torch.empty_like(x)
            scale(x.numel(), 2.0, x, y)
            return y
        ```
    """
    if not isinstance(kernel, Launchable):
        raise TypeError(
            f"torch_op takes a kernel but got {kernel!r}; for a kernel of a standalone "
            "package, use that package's own cudagen.torch_op"
        )
    from ..frameworks.torch.launch_operator import register

    return register(kernel, launch, restore)


@frozen("launch._restore_operator")
def restore(kernel: Launchable[Any], launch: Callable[..., tuple[Any, ...]]) -> object:
    """Make an operator again, when one is unpickled or copied."""
    from ..frameworks.torch.launch_operator import LaunchOperator

    return LaunchOperator(kernel, launch, restore)
