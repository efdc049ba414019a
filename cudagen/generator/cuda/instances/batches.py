"""Splits the PTX of thousands of kernels, to ask ptxas for their usage a few at a time.

The time of its report, `-v`, grows with the square of the number of kernels.
"""

import re

MOST_IN_ONE_REPORT = 2000
_BATCH = 500

_ENTRY = re.compile(r"^(?:\.visible |\.weak )?\.entry ", re.MULTILINE)
# What kernels share could be assembled in another way for only some of them.
_SHARED_CODE = re.compile(r"^(?:\.visible |\.weak )?\.func\b", re.MULTILINE)
_RECORDED_FLAGS = re.compile(rb"\0(-[ -~]*sm_\d[ -~]*)\0")


def split(ptx: str) -> list[str]:
    """Each has some kernels, and all that is no kernel. Nothing if one is as good."""
    count = ptx.count(".entry ")
    if count <= MOST_IN_ONE_REPORT or _SHARED_CODE.search(ptx):
        return []
    rest, kernels, end = [], [], 0
    for entry in _ENTRY.finditer(ptx):
        if entry.start() < end:
            return []
        rest.append(ptx[end : entry.start()])
        end = ptx.find("\n}\n", entry.start()) + len("\n}\n")
        kernels.append(ptx[entry.start() : end])
    if len(kernels) != count or not all(kernels):
        return []
    shared = re.sub(r"\n\s*//.*", "", "".join([*rest, ptx[end:]]))
    return [shared + "".join(kernels[i : i + _BATCH]) for i in range(0, count, _BATCH)]


def with_flags_of(reported: bytes, cubin: bytes) -> bytes | None:
    """The cubin that `-v` would give, from one by `-w`; None if that is in doubt.

    They differ only in the note of ptxas's flags, which is as long for either.
    """
    wanted, found = _RECORDED_FLAGS.search(reported), _RECORDED_FLAGS.search(cubin)
    if not (wanted and found):
        return None if wanted or found else cubin  # Early releases write no note.
    if sorted(found[1].replace(b"-w ", b"-v ")) != sorted(wanted[1]):
        return None
    return cubin[: found.start()] + wanted[0] + cubin[found.end() :]
