"""Finds naga, the compiler of WGSL."""

import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..project.settings import Settings
from ..report import UsageError

# Its dump of a module, which `reflection.py` reads, may change with each major release.
OLDEST, NEWEST = 29, 30
INSTALL = f"cargo install naga-cli --locked --version '^{NEWEST}'"


class Naga(NamedTuple):
    program: Path
    version: str

    @property
    def identity(self) -> str:
        return f"naga {self.version}"

    @property
    def folders(self) -> Mapping[str, str]:
        return {}


def find_naga(settings: Settings) -> Naga:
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
        what = f"naga {version[0]}" if version else "no naga that works"
        raise UsageError(
            f"{program} is {what}, and cudagen needs naga {OLDEST} to {NEWEST}. Run "
            f"`{INSTALL}`"
        )
    return Naga(Path(program).absolute(), version[0])
