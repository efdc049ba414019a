"""A launch as the bytes that `fast/c/xla.h` reads."""

import struct
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from ...launching.build import Prototype
from ...launching.config import Config


class PackedLaunch(NamedTuple):
    module: str  # Another with the same code has its own variables.
    prototype: Prototype
    config: Config
    alignment: int  # that the contract was told its arrays have
    patches: Sequence[tuple[int, int]]  # a pointer's offset, and its buffer's index
    data: bytes  # the arguments
    # A tensor map's offset, that of the pointer to its array, and the map.
    maps: Sequence[tuple[int, int, Any]] = ()

    def kernel(self) -> int:
        """The same in every process, so JAX's own cache of programs stays valid."""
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
