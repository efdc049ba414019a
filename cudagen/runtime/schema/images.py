"""A module's code for each target, and which of it a GPU and driver can load."""

import binascii
import lzma
from collections.abc import Sequence
from typing import NamedTuple

from .targets import Target, Version, driver_for_ptx, parse_version, show_version


def unpack(blob: str) -> bytes:
    """Decode a blob of a generated module, which is xz data in base64."""
    return lzma.decompress(binascii.a2b_base64(blob))


class Image(NamedTuple):
    """Code in one form, for one target."""

    kind: str  # "ptx", "cubin", "spirv" or "wgsl"
    target: Target | None  # None for a shader, and for machine code registered by hand
    driver: Version  # the oldest that loads it
    content: str | bytes
    packed: bool = False  # `content` is a blob for `unpack`.

    def data(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        return unpack(self.content) if self.packed else self.content.encode()

    def runs_on(self, gpu: int) -> bool:
        """Return whether it runs on a GPU of this compute capability, such as 86."""
        if self.target is None:
            return True
        if self.kind == "cubin":
            return self.target.cubin_runs_on(gpu)
        return self.target.ptx_runs_on(gpu)

    def __str__(self) -> str:
        kind = "PTX" if self.kind == "ptx" else "a cubin"
        target = self.target.capability if self.target else "any GPU"
        return f"{kind} for {target} (driver {show_version(self.driver)} or later)"


def cubin(target: str, blob: str, *, toolkit: str) -> Image:
    """Make an image of a cubin. Any driver of its toolkit's major version loads it."""
    driver = parse_version(toolkit)[0], 0
    return Image("cubin", Target.parse(target), driver, blob, packed=True)


def ptx(target: str, text: str, *, version: str, packed: bool = False) -> Image:
    """Make an image of PTX, whose `version` decides which drivers load it."""
    driver = driver_for_ptx(parse_version(version))
    return Image("ptx", Target.parse(target), driver, text, packed)


def portable(kind: str, content: str | bytes) -> Image:
    """Make an image that any GPU and driver can load."""
    return Image(kind, None, (0, 0), content)


def loadable(images: Sequence[Image], gpu: int, driver: Version) -> list[Image]:
    """Return the images that fit, best first. A cubin wins, as it needs no JIT."""
    fitting = [i for i in images if i.runs_on(gpu) and i.driver <= driver]
    return sorted(
        fitting,
        key=lambda i: (i.kind == "cubin", i.target.rank() if i.target else (0, 0)),
        reverse=True,
    )


def cure(images: Sequence[Image], gpu: int, driver: Version) -> str:
    """Tell the user what to do when a GPU and driver can load none of `images`."""
    cures = []
    if for_gpu := [image for image in images if image.runs_on(gpu)]:
        needed = show_version(min(image.driver for image in for_gpu))
        cures.append(f"upgrade to a driver for CUDA {needed} or later")
        if any(image.kind == "ptx" for image in for_gpu):
            cures.append(f"regenerate with --min-driver {show_version(driver)}")
    cubins = [image for image in images if image.kind == "cubin"]
    if cubins and all(image.driver > driver for image in cubins):
        cures.append(f"regenerate with --arch {gpu} and a CUDA {driver[0]} toolkit")
    else:
        cures.append(f"regenerate with {gpu} among the targets (--arch {gpu})")
    return ", or ".join(cures)
