"""Collects what is wrong with a module's contracts, so that one run shows it all."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from ...runtime.arrays.dtypes import DTYPES
from ...runtime.errors import suggest
from ..model.module import Position
from ..report import SOURCE_ROOT, BuildError, shown

_MOST_SHOWN = 200


class MistakeError(Exception):
    """What is wrong with a line, and its cure."""


class Line(NamedTuple):
    position: Position
    text: str


class Mistakes:
    def __init__(self, reworded: Callable[[str], str] = str) -> None:
        """Problems are told in CUDA's words, unless `reworded` has a language's own."""
        self._reworded = reworded
        self.count = 0  # Each member of a family repeats them.
        self._errors: set[tuple[Line, str]] = set()
        self._warnings: set[tuple[Line, str]] = set()

    def add(self, line: Line, problem: str) -> None:
        """`problem` ends with its cure."""
        self.count += 1
        self._errors.add((line, f"error: {self._reworded(problem)}"))

    def warn(self, line: Line, problem: str) -> None:
        """Of what is allowed, but most likely not meant."""
        self._warnings.add((line, f"warning: {self._reworded(problem)}"))

    @contextmanager
    def on(self, line: Line) -> Iterator[None]:
        try:
            yield
        except MistakeError as error:
            self.add(line, str(error))

    def warnings(self) -> list[str]:
        return [_diagnostic(*each) for each in sorted(self._warnings)]

    def raise_any(self) -> None:
        """With the warnings, since one may explain an error."""
        if self._errors:
            found = sorted(self._errors | self._warnings)
            raise BuildError("\n".join(_diagnostic(*each) for each in found))


def _diagnostic(line: Line, message: str) -> str:
    file, number = line.position
    if Path(file).is_absolute():
        file = shown(Path(file))
    elif not file.startswith("{"):
        file = SOURCE_ROOT + file
    text = line.text.strip()
    if len(text) > _MOST_SHOWN:
        text = text[:_MOST_SHOWN] + "..."
    return f"{file}:{number}: {message}\n    {text}"


# MERGED: What authors write out of habit from C++, Python or Doxygen, and its cure.
COMMENT = "`{}` starts no comment here. Give the remark a line of its own"
MEMBERSHIP = "`in` takes a tuple of values, as in `n in (64, 128)`"
LENGTH = "a length gets its name in the array's shape. Write `x[n]` in @call, and use n"

_DOXYGEN = """
    a addindex addtogroup anchor arg attention author authors b brief bug c callergraph
    callgraph category cite class code collaborationgraph concept cond copybrief
    copydetails copydoc copyright date def defgroup deprecated details diafile dir
    directorygraph docbookinclude docbookonly dontinclude dot dotfile doxyconfig e else
    elseif em emoji enum example exception extends f file fileinfo fn groupgraph
    headerfile hidecallergraph hidecallgraph hideinitializer hiderefby hiderefs
    htmlinclude htmlonly idlexcept if ifnot image implements important include
    includedbygraph includedoc includegraph includelineno ingroup inheritancegraph
    interface internal invariant latexinclude latexonly li line lineinfo link mainpage
    maninclude manonly memberof module msc mscfile n name namespace noop nosubgrouping
    note overload p package page par paragraph param parblock post pre private
    privatesection property protected protectedsection protocol public publicsection
    pure qualifier raisewarning ref refitem related relatedalso relates relatesalso
    remark remarks requirement result return returns retval rtfinclude rtfonly sa
    satisfies secreflist section see short showdate showinitializer showrefby showrefs
    since skip skipline snippet snippetdoc snippetlineno startuml static struct subpage
    subparagraph subsection subsubsection tableofcontents test throw throws todo tparam
    typedef union until var verbatim verbinclude verifies version warning weakgroup
    xmlinclude xmlonly xrefitem endcode endcond enddocbookonly enddot endhtmlonly endif
    endinternal endlatexonly endlink endmanonly endmsc endparblock endrtfonly
    endsecreflist enduml endverbatim endxmlonly
"""
DOXYGEN_TAGS = frozenset(_DOXYGEN.split())
# Opens or closes an example in a comment.
EXAMPLE_MARK = re.compile(r"[@\\](?:end)?(?:code|verbatim)\b|```|~~~")

_DTYPE_OF_TYPE = {
    "half": "float16",
    "__half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "nv_bfloat16": "bfloat16",
    "__nv_bfloat16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "char": "int8",
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "long long": "int64",
    "unsigned char": "uint8",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "size_t": "uint64",
    **{f"{name}_t": name for name in DTYPES if "int" in name},
}

# Each is looked for only in text that could not be read.
_SYNTAX = {
    r"//": COMMENT.format("//"),
    r"/\*": COMMENT.format("/*"),
    r"[\w)]\s+in\s+\w": MEMBERSHIP,
}


def nearest_tag(word: str, tags: Collection[str]) -> str | None:
    """The one that it misspells. `@thread_safety` only starts as `@threads` does."""
    as_long = [tag for tag in tags if abs(len(tag) - len(word)) <= 2]
    matches = get_close_matches(word.lower(), as_long, n=1, cutoff=0.75)
    return matches[0] if matches else None


def syntax_slip(text: str) -> str | None:
    return next((cure for slip, cure in _SYNTAX.items() if re.search(slip, text)), None)


def meant_dtype(name: str) -> str | None:
    return name if name in DTYPES else _DTYPE_OF_TYPE.get(name)


def no_dtype(name: str) -> str:
    if meant := meant_dtype(name):
        return f"{name} is no dtype. Write {meant}"
    cure = f'. Write one such as float16, or dtype("{name}") for a type of C++'
    return f"{name} is no dtype{suggest(name, DTYPES) or cure}"


def no_function(name: str, functions: Collection[str]) -> str:
    if name in ("cpp", "dtype"):
        return f'{name} takes C++ in quotes, as in {name}("Traits::value")'
    if name == "len":
        return f"there is no function len: {LENGTH}"
    if name == "dim3":
        return (
            "there is no dim3 here. Write the numbers alone, as in `@block 16, 16`, or "
            "as a tuple in a @let"
        )
    cure = suggest(name, functions) or '. For one of C++, write cpp("...")'
    return f"there is no function {name}{cure}"


def no_attribute(owner: str, name: str) -> str:
    written = f"a contract cannot compute `{owner}.{name}`"
    if name in ("shape", "size", "numel"):
        return f"{written}: {LENGTH}"
    if meant := meant_dtype(name):
        return f'{written}. Write the dtype as "{meant}"'
    return (
        f"{written}: an array has only .dtype and .stride(axis). For an enumerator "
        f'write {owner}::{name}, and for any other constant cpp("...")'
    )
