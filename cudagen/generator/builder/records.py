"""Reads and writes a tuned file, which is a JSON list with one record on each line.

The list's last item is the format number, so every record's line ends in a comma. Any
mix of lines from two git branches is therefore a valid file.
"""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ...runtime.schema.contracts import Value
from ..report import BuildError

# Format 2 adds "exact", and is written only if a record has that key.
_LATEST_FORMAT = 2
_CURE = "Restore the file, or delete it and tune again"
_DTYPE_PREFIXES = "bool", "int", "uint", "float", "bfloat", "complex", "void"
_FIELDS = {"kernel": str, "gpu": str, "dtypes": dict, "sizes": dict, "best": dict}


class Record(NamedTuple):
    """The best values that `tune` found for one kernel, GPU and kind of call."""

    kernel: str  # with names in place of tuned values, as in `gemm<float, BM, BN>`
    gpu: str
    dtypes: dict[str, str]
    sizes: dict[str, int]
    best: dict[str, Value]
    module: str = ""  # from `instances.module_of`; "" for a source's plain build
    overload: str = ""  # the kernel's symbol, if its name is overloaded
    # If true, `best` was checked only at these sizes, so it applies to no others.
    exact: bool = False

    @property
    def key(self) -> tuple[Any, ...]:
        """What the record applies to. A file holds one record for each key."""
        tables = (tuple(sorted(each.items())) for each in (self.dtypes, self.sizes))
        return self.module, self.kernel, self.overload, self.gpu, *tables

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={size}" for name, size in self.sizes.items())
        return f"the record of {self.kernel} for {sizes or 'any size'} on {self.gpu}"


_OPTIONAL = Record._field_defaults


def read(data: bytes, where: str) -> list[Record]:
    """Parse a tuned file into sorted records. If two share a key, the later wins.

    Raises:
        BuildError: The file is damaged. The message starts with `where`.
    """
    if conflict := re.search(rb"(?m)^(?:<{7}|={7}|>{7})", data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise BuildError(
            f"{where}:{line}: error: it has a merge conflict. Keep the lines of both "
            "sides, and delete the markers"
        )
    try:
        rows = json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f"{where}:{error.lineno}" if hasattr(error, "lineno") else where
        why = str(getattr(error, "msg", error)).removesuffix(" starting at")
        raise BuildError(
            f"{place}: error: it is not valid JSON ({why}). {_CURE}"
        ) from None
    if not isinstance(rows, list):
        raise BuildError(f"{where}: error: it is not a list of records. {_CURE}")
    later = range(_LATEST_FORMAT + 1, 100)
    if any(type(row) is dict and row.get("format") in later for row in rows):
        raise BuildError(f"{where}: error: it has a later format. Upgrade cudagen")
    ends = [{"format": number} for number in range(1, later.start)]
    for number, row in enumerate(rows, 1):
        if row not in ends and (fault := _fault(row)):
            raise BuildError(f"{where}: error: record {number} {fault}. {_CURE}")
    return _sorted(Record(**row) for row in rows if row not in ends)


def _fault(row: object) -> str | None:
    """Return what is wrong with a record's JSON, if anything is."""
    if not isinstance(row, dict):
        return "is not an object"
    for name, kind in _FIELDS.items():
        if not isinstance(row.get(name), kind):
            return (
                f'lacks "{name}", which is {"a string" if kind is str else "an object"}'
            )
    for name in row.keys() - _FIELDS:
        if name not in _OPTIONAL or type(row[name]) is not type(_OPTIONAL[name]):
            return f'has the stray key "{name}"'
    if not all(isinstance(dtype, str) for dtype in row["dtypes"].values()):
        return "has a dtype that is not a string"
    for dtype in row["dtypes"].values():
        if dtype.isidentifier() and not dtype.startswith(_DTYPE_PREFIXES):
            return f'has "{dtype}", which is not a dtype'
    if not all(type(n) is int and 0 <= n < 2**63 for n in row["sizes"].values()):
        return "has a size that is not a whole number"
    return None


def _sorted(records: Iterable[Record]) -> list[Record]:
    return [each for _, each in sorted({r.key: r for r in records}.items())]


def write(records: Iterable[Record]) -> str:
    """Return the text of a tuned file that holds these records."""
    rows = [
        {
            key: value
            for key, value in record._asdict().items()
            if value or key in _FIELDS
        }
        for record in _sorted(records)
    ]
    end = {"format": _LATEST_FORMAT if any("exact" in row for row in rows) else 1}
    lines = (json.dumps(row, ensure_ascii=False) for row in (*rows, end))
    return "[\n  " + ",\n  ".join(lines) + "\n]\n"
