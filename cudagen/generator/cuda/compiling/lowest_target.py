"""After a failure, asks the compiler for the lowest target that would have built."""

import re
from collections.abc import Awaitable, Callable

from ....runtime.schema.targets import Target
from ..toolchain.toolkit import Toolkit

# The errors of a compile for another target; nothing if it succeeds.
Attempt = Callable[[Target], Awaitable[str]]

_NAMES_A_TARGET = re.compile(
    r"(?:error|fatal) *: .*(?:\.target|\b(?:sm|compute)_\d\d|__CUDA_ARCH|architecture)"
)
# What the front end says where a header has left something out for this target.
_MAY_BE_LEFT_OUT = re.compile(
    r"error: .*(?:is undefined|incomplete type|no instance of|has no member|#error"
    r"|no operator|must be a class or namespace|static assertion)"
)
_FLOOR = re.compile(r"requires \.target sm_(\d+) or higher")


async def advice(
    toolkit: Toolkit, source: str | None, failed: Target, errors: str, attempt: Attempt
) -> str | None:
    """None if the target is not to blame. `source` is None if no table can name it."""
    known = toolkit.targets
    if not _NAMES_A_TARGET.search(errors):
        newest = known[-1]
        if failed == newest or not _MAY_BE_LEFT_OUT.search(errors):
            return None
        # A misspelt name looks the same, and must not cost a compile for every target.
        at_newest = await attempt(newest)
        if at_newest and not _NAMES_A_TARGET.search(at_newest):
            return None
    # A target with a suffix has instructions that the later ones lack.
    candidates = [each for each in known if each.suffix or each.number > failed.number]
    candidates.sort(key=lambda each: each.number != failed.number)
    for target in candidates:
        floor = max(map(int, _FLOOR.findall(errors)), default=0)
        if target != failed and target.number >= floor:
            errors = await attempt(target)
            if not errors:
                return _how_to_set(target, source)
    return f"no later target of {toolkit} builds it either"


def _how_to_set(target: Target, source: str | None) -> str:
    cause, key = (
        ("this needs instructions that only some GPUs have", "arch")
        if target.suffix
        else ("this needs a newer GPU", "min-arch")
    )
    cure = (
        f'Set {key} = "{target}" under [tool.cudagen.files."{source}"], or pass '
        f"--arch {target} to build every file for that alone"
        if source
        else f'Pass arch="{target}", or --arch {target} in a cell'
    )
    return f"{cause}: the lowest target that builds it is {target}. {cure}"
