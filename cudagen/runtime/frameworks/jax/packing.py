"""A launch as the bytes that `fast/c/xla.h` reads."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ...launching.build import Prototype
from ...launching.config import Config


@dataclass(frozen=True, eq=False)  # JAX hashes the parameters of a primitive.
class PackedLaunch:
    """A launch that lacks only the addresses of its buffers.

    XLA's buffers are the operands and then the results. If the launch is ordered, each
    of the two lists ends with a token.
    """

    module: str  # Another with the same code has its own variables.
    prototype: Prototype
    config: Config
    alignment: int  # that the contract was told its arrays have
    patches: Sequence[tuple[int, int]]  # a pointer's offset, and its buffer's index
    data: bytes  # the arguments
    # A tensor map's offset, that of the pointer to its array, and the map.
    maps: Sequence[tuple[int, int, Any]]
    results: Sequence[tuple[tuple[int, ...], Any]]  # the shape and dtype of each
    aliases: dict[int, int]  # for an operand, the result that starts as its copy
    is_ordered: bool  # The kernel uses a variable that a kernel may write.

    def __repr__(self) -> str:
        return self.prototype.signature.title

    @property
    def has_effect(self) -> bool:
        """Whether the launch must run though nothing uses its results."""
        return self.is_ordered or not self.results

    def kernel(self) -> int:
        """Return an id that is the same in every process, as JAX's disk cache needs."""
        name = f"{self.module}.{self.prototype.info.symbol}"
        digest = sha256(self.prototype.build.digest + name.encode())
        return int.from_bytes(digest.digest()[:8], "little")

    def __bytes__(self) -> bytes:
        config, info = self.config, self.prototype.info
        numbers = [
            *config.grid,
            *config.block,
            config.shared or 0,
            *(config.cluster or (0, 0, 0)),
            info.needs.grid_sync,
            self.alignment,
            len(info.params),
            len(self.patches),
            *(offset for _, _, offset in info.params),
            *(number for patch in self.patches for number in patch),
        ]
        return struct.pack(f"<Q{len(numbers)}I", self.kernel(), *numbers) + self.data
