"""Compute capabilities, and which GPUs run code built for them."""

import re
from typing import NamedTuple, Self

Version = tuple[int, int]

_SPELLING = r"(?:sm_|compute_)?([1-9]\d?)\.?(\d)([af]?)"


class Target(NamedTuple):
    """What code is compiled for: 80, 90a or 100f."""

    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a target in any usual spelling, or raise ValueError."""
        match = re.fullmatch(_SPELLING, text.strip().lower())
        if not match:
            raise ValueError(
                f"{text!r} is not a target; write one like 86, 8.6, sm_86 or 90a"
            )
        return cls(int(match[1] + match[2]), match[3])

    def __str__(self) -> str:
        return f"{self.number}{self.suffix}"

    @property
    def capability(self) -> str:
        """The target as NVIDIA's documents write it, such as "9.0a"."""
        return f"{self.number // 10}.{self.number % 10}{self.suffix}"

    def rank(self) -> tuple[int, int]:
        """Return a sort key. Later targets can do more, but run on fewer GPUs."""
        return self.number, ("", "f", "a").index(self.suffix)

    def cubin_runs_on(self, gpu: int) -> bool:
        if self.suffix == "a":
            return gpu == self.number
        return gpu // 10 == self.number // 10 and gpu >= self.number

    def ptx_runs_on(self, gpu: int) -> bool:
        return self.cubin_runs_on(gpu) if self.suffix else gpu >= self.number


def parse_version(text: str) -> Version:
    major, _, minor = text.partition(".")
    return int(major), int(minor or 0)


def show_version(version: Version) -> str:
    return f"{version[0]}.{version[1]}"


def ptx_version_of(driver: Version) -> Version:
    """Return the newest PTX version that a driver of this CUDA version reads."""
    major, minor = driver
    # CUDA 12.6 brought no new PTX, so from there to 13.0 PTX's minor version lags by 1.
    behind = 1 if major == 12 and minor >= 6 else 0
    return major - 4, minor - behind


def driver_for_ptx(version: Version) -> Version:
    """Return the CUDA version of the oldest driver that reads this PTX version."""
    major, minor = version
    behind = 1 if major == 8 and minor >= 6 else 0
    return major + 4, minor + behind
