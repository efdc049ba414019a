"""Finds naga, the WGSL compiler."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..project.settings import Settings
from ..report import UsageError

# naga's dump of a module has no stable format. These are the releases known to work.
OLDEST, NEWEST = 29, 30
INSTALL = f"cargo install naga-cli --locked --version '^{NEWEST}'"


class Naga(NamedTuple):
    """An installed naga. It is a `Compiler`."""

    program: Path
    version: str

    @property
    def identity(self) -> str:
        return f"naga {self.version}"

    @property
    def folders(self) -> Mapping[str, str]:
        return {}


def find_naga(settings: Settings) -> Naga:
    """Return the naga that the settings name, or else the one on PATH.

    Raises:
        UsageError: It is missing, or of an unsupported release.
    """
    program = shutil.which(settings.naga or "naga")
    if not program:
        where = f"is not at {settings.naga}" if settings.naga else "is not on PATH"
        raise UsageError(
            f"naga, which compiles WGSL, {where}. Run `{INSTALL}`, or name it with "
            "--naga"
        )
    said = subprocess.run(
        [program, "--version"], capture_output=True, stdin=subprocess.DEVNULL
    ).stdout.decode(errors="replace")
    version = re.fullmatch(r"(\d+)\.\d+\.\d+", said.strip())
    if not (version and OLDEST <= int(version[1]) <= NEWEST):
        what = f"naga {version[0]}" if version else "not a working naga"
        raise UsageError(
            f"{program} is {what}, and cudagen needs naga {OLDEST} to {NEWEST}. Run "
            f"`{INSTALL}`"
        )
    return Naga(Path(program).absolute(), version[0])
