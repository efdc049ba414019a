"""Lets a launch call back into Python, even if XLA's partitioner traced it.

XLA finds a callback by its number in the program's list, which is closed before the
partitioner runs. So one callback is put in that list ahead of time, and it passes each
call on to the launch that it is meant for. Each call has an empty array as its first
operand, whose shape says which launch that is.
"""

from contextvars import ContextVar
from typing import Any

from . import JaxArray, jax


class Relay:
    """One entry in a program's callbacks, which any number of later launches share."""

    def __init__(self, context: Any) -> None:
        """Take an entry. `context` is that of a rule which is lowering the program."""
        context.module_context.add_host_callback(self._pass_on)
        self._number = len(context.module_context.host_callbacks) - 1
        self._lists: list[list[Any]] = []

    def lend_number(self, context: Any) -> Any:
        """Return a context in which the next callback gets this entry's number."""
        self._lists.append([None] * self._number)
        module = context.module_context.replace(host_callbacks=self._lists[-1])
        return context.replace(module_context=module)

    def tag(self) -> JaxArray:
        """Return the first operand for that callback."""
        return jax.numpy.zeros((0, len(self._lists) - 1), "uint8")

    def _pass_on(self, context: object, tag: Any, *buffers: object) -> Any:
        return self._lists[tag.shape[1]][-1](context, tag, *buffers)


# It is set while the partitioner traces a call's shard.
current: ContextVar[Relay | None] = ContextVar("relay", default=None)
