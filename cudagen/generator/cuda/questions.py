"""Asks the compiler for the constants that contracts use, and which branches it takes.

Only the compiler knows what `TILE` means above a given kernel. So the sources are
copied, a line of C++ for each *question* is inserted just above its kernel, and the
answers are read from a signature compile of the copy. Each question thus sees the same
macros, namespaces and template parameters as its kernel.

Asking costs a compile, and most names in a shape are only sizes. `Spellings` rules out
the names that cannot be constants, and the answers are kept for later builds of the
same code (`reuse.py`).
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ..model.module import Constant, Position
from ..project.inputs import normalised
from ..project.labels import INSTALLED, is_tracked
from ..report import SOURCE_ROOT, BuildError
from .compilation import translate
from .signatures import Signatures
from .sources import Branch, Source
from .unit import Answered, Translation, Unit

_ERROR = re.compile(r"<contract>[(:](\d+)\D.*?error[^:]*: (.*)")
# Each question is one line, numbered so that an error can be traced to it.
_LINE = '#line {n} "<contract>"\n'
_PLAIN = _LINE + (
    "constexpr auto cudagen_value{n} = ({value}); {check}"
    'extern "C" {{ __device__ auto cudagen_answer{n} = cudagen_value{n}; }}\n'
)
_IN_TEMPLATE = _LINE + (
    'extern "C++" {{ template <{header}> struct cudagen_scope{n} '
    "{{ static constexpr auto cudagen_value = ({value}); {check}}}; }}\n"
)
_OF_INSTANCE = _LINE + (
    "__device__ auto cudagen_answer{n}_{index} = "
    "{namespace}cudagen_scope{n}<{arguments}>::cudagen_value;\n"
)
IS_OBJECT = "it is an object, not a plain number"
_NO_OBJECT = f'static_assert(!__is_class(decltype(cudagen_value{{}})), "{IS_OBJECT}"); '
_BRANCH = "#define cudagen_branch{n}\n"
_IF_TAKEN = "#ifdef cudagen_branch{n}\n__device__ int cudagen_taken{n} = 1;\n#endif\n"
# A trivial question, asked wherever a real one is. If even this fails, that place in
# the source is at fault, and not the name.
_CONTROL = "0"
_NOT_THE_COPY = "an absolute path leads to this file, where only `include` should"

_WORD = re.compile(r"\w+")
_FUNCTION = re.compile(r"\b__(?:global|device)__\b([^;{}=]*)\{")
_BRACE_OR_DIRECTIVE = re.compile(r"[{}#]")
_FLAG_VARIABLES = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"


class Question(NamedTuple):
    """A request for the value of one name, at one place in the source."""

    site: Position
    header: str  # the parameters of the kernel's template, if it has one
    name: str  # as in the contract: `TILE`, `cpp("...")` or `dtype("...")`


class Answers(NamedTuple):
    """The compiler's answers, and its reasons for giving none."""

    values: dict[tuple[Question, str], Constant]  # by question and kernel name
    errors: dict[Question, str]
    # The questions that failed because of their place in the source, not their name.
    unasked: set[Question]


async def ask_branches(
    unit: Unit, read: Collection[str], branches: Sequence[Branch], known: Answered
) -> dict[Branch, bool]:
    """Return whether the compiler takes each branch. `ask` describes the arguments."""
    if new := [branch for branch in branches if repr(branch) not in known]:
        taken = await _compile_branches(unit, read, new)
        known.update({repr(branch): taken[branch] for branch in new})
    return {branch: known[repr(branch)] for branch in branches}


async def _compile_branches(
    unit: Unit, read: Collection[str], branches: Sequence[Branch]
) -> dict[Branch, bool]:
    """Put a `#define` at the end of each branch, and test it at the unit's end."""
    # A mark at the top of each file proves that the compiler read our copy, and not the
    # original.
    tops = list(dict.fromkeys(Position(branch.file, 1) for branch in branches))
    ends = [Position(branch.file, branch.stop) for branch in branches]
    marks = [*ends, *tops]
    inserted = {place: _BRANCH.format(n=n) for n, place in enumerate(marks)}
    appended = "".join(_IF_TAKEN.format(n=n) for n in range(len(marks)))
    translation, log = await _compile_copy(unit, "branches", read, inserted, appended)
    ptx = (translation and translation.signatures) or ""
    taken = {marks[int(n)] for n in re.findall(r"\bcudagen_taken(\d+)", ptx)}
    if unread := set(tops) - taken:
        file, _ = min(unread)
        raise BuildError(
            f"{SOURCE_ROOT}{file}: error: the compiler cannot tell which branch of an "
            f"#if holds a contract: {log or _NOT_THE_COPY}. Move the comment out of "
            "the #if, or the whole kernel into it"
        )
    return {branch: end in taken for branch, end in zip(branches, ends, strict=True)}


async def ask(
    unit: Unit,
    read: Collection[str],
    asked: Collection[tuple[Question, str]],
    known: Answered,
) -> Answers:
    """Answer each question, for the kernel whose name is paired with it.

    Args:
        unit: The unit whose kernels these are.
        read: The labels of the files that the unit's compile needs.
        asked: The questions.
        known: The answers of earlier builds. New answers are added to it.
    """
    kernels = defaultdict(list)
    for question, kernel in asked:
        kernels[question].append(kernel)
    # One instance can make a question fail for every instance, so its key lists them.
    keys = {question: repr((question, kernels[question])) for question in kernels}
    new = [pair for pair in asked if keys[pair[0]] not in known]
    answers = await _compile_questions(unit, read, new)
    is_trusted = _are_independent(answers)
    for question, key in keys.items():
        pairs = [(question, kernel) for kernel in kernels[question]]
        if key not in known and is_trusted:
            error = answers.errors.get(question)
            known[key] = error or [answers.values[pair] for pair in pairs]
        elif isinstance(answer := known.get(key), str):
            answers.errors[question] = answer
        elif answer:
            answers.values.update(zip(pairs, answer, strict=True))
    return answers


def _are_independent(answers: Answers) -> bool:
    """Return whether each question would get the same answer if it were asked alone.

    That is not so after a syntax error, which also fails the later questions, or if the
    compiler was killed.
    """
    return not answers.unasked and all(
        question.name.isidentifier() and why and not why.startswith("expected")
        for question, why in answers.errors.items()
    )


async def _compile_questions(
    unit: Unit, read: Collection[str], asked: Collection[tuple[Question, str]]
) -> Answers:
    """Ask the compiler. If it rejects some questions, ask the rest again."""
    answers = Answers({}, {}, set())
    while remaining := [each for each in asked if each[0] not in answers.errors]:
        controls = {(q._replace(name=_CONTROL), name): None for q, name in remaining}
        pairs = [*controls, *remaining]
        numbered = list(dict.fromkeys(question for question, _ in pairs))
        inserted, appended, variables = _question_code(numbered, pairs)
        attempt = str(len(answers.errors))
        translation, log = await _compile_copy(unit, attempt, read, inserted, appended)
        if translation and translation.signatures:
            _read_values(Signatures([translation]), variables, answers)
            break
        _blame(numbered, log, answers)
    return answers


def _read_values(
    signatures: Signatures,
    variables: Mapping[tuple[Question, str], str],
    answers: Answers,
) -> None:
    for (question, kernel), variable in variables.items():
        is_dtype = question.name.startswith('dtype("')
        value = signatures.constant(variable, as_dtype=is_dtype)
        control = question._replace(name=_CONTROL), kernel
        if value is None and control not in answers.values:
            answers.errors[question] = _NOT_THE_COPY
            answers.unasked.add(question)
        elif value is None or isinstance(value, str) != is_dtype:
            answers.errors[question] = (
                f"it is not a {'dtype' if is_dtype else 'number'}"
            )
        else:
            answers.values[question, kernel] = value


def _blame(numbered: Sequence[Question], log: str, answers: Answers) -> None:
    """Record the questions that made a compile fail, or all if the log names none."""
    reasons = defaultdict(list)
    for number, why in _ERROR.findall(log):
        if int(number) <= len(numbered):
            reasons[numbered[int(number) - 1]].append(why)
    questions = [each for each in numbered if each.name != _CONTROL]
    blamed = [each for each in questions if each in reasons]
    for question in blamed or questions:
        whys = reasons.get(question, [log])
        answers.errors[question] = whys[0]
        is_misplaced = question._replace(name=_CONTROL) in reasons or not blamed
        if is_misplaced and f'identifier "{question.name}" is undefined' not in whys:
            answers.unasked.add(question)


async def _compile_copy(
    unit: Unit,
    folder: str,
    read: Collection[str],
    inserted: Mapping[Position, str],
    appended: str,
) -> tuple[Translation | None, str]:
    """Return the signature compile of an edited copy of the sources, and its log."""
    unit = unit._replace(
        scratch=unit.scratch / folder, released=False, appended=appended, part=slice(0)
    )
    try:
        translation = await translate(_edited_copy(unit, read, inserted))
    except BuildError as error:
        return None, str(error)
    return translation, translation.signature_log


def _cpp(name: str) -> str:
    """Return the C++ expression that answers a question about `name`."""
    match = re.fullmatch(r'(cpp|dtype)\("(.*)"\)', name)
    if not match:
        return name
    return match[2] if match[1] == "cpp" else f"({match[2]}*)nullptr"


def _question_code(
    questions: list[Question], asked: Iterable[tuple[Question, str]]
) -> tuple[dict[Position, str], str, dict[tuple[Question, str], str]]:
    """Return the C++ to insert, the C++ to append, and each answer's variable."""
    inserted: dict[Position, str] = defaultdict(str)
    numbers = {question: number for number, question in enumerate(questions, 1)}
    for (site, header, name), number in numbers.items():
        text = _IN_TEMPLATE if header else _PLAIN
        check = ""
        if name.isidentifier():
            check = _NO_OBJECT.format("" if header else number)
        value = _cpp(name)
        inserted[site] += text.format(n=number, header=header, value=value, check=check)
    appended, variables = "", {}
    for index, (question, kernel) in enumerate(asked):
        number = numbers[question]
        variables[question, kernel] = f"cudagen_answer{number}"
        if question.header:
            variables[question, kernel] += f"_{index}"
            family, _, arguments = kernel.partition("<")
            namespace = "".join(family.rpartition("::")[:2])
            appended += _OF_INSTANCE.format(
                n=number, index=index, namespace=namespace, arguments=arguments[:-1]
            )
    return inserted, appended, variables


def _edited_copy(
    unit: Unit, read: Collection[str], inserted: Mapping[Position, str]
) -> Unit:
    """Copy the user's files with text inserted, and return a unit of the copy.

    Each file's absolute path is recreated below a new root, so relative includes work.
    """
    labels, top = unit.job.labels, unit.scratch / "copy"

    def below(path: Path | str) -> Path:
        return top.joinpath(*Path(path).parts[1:])

    marked = {
        marker: folder if marker.startswith(INSTALLED) else below(folder).as_posix()
        for marker, folder in labels.marked.items()
    }
    copied = labels._replace(root=below(labels.root), marked=marked)
    copied.root.mkdir(parents=True)
    edits = defaultdict(list)
    for (label, line), text in sorted(inserted.items(), reverse=True):
        edits[labels.path(label).resolve()].append(
            (line, f'{text}#line {line} "{label}"')
        )
    first: dict[Path, Path] = {}
    needed = {*read, *(label for _, label in unit.included())}
    for label in sorted(filter(is_tracked, needed)):
        real, target = labels.path(label).resolve(), copied.path(label)
        target.parent.mkdir(parents=True, exist_ok=True)
        if first.setdefault(real, target) is not target:
            with suppress(FileExistsError):  # `#pragma once` must see one file.
                target.hardlink_to(first[real])
        elif real.is_file():
            lines = normalised(real.read_bytes()).split(b"\n")
            for line, text in edits[real]:
                lines.insert(line - 1, text.encode(errors="surrogateescape"))
            target.write_bytes(b"\n".join(lines))
    return unit._replace(job=unit.job._replace(labels=copied))


class Spellings:
    """The words in one compile's files and flags, which may name constants.

    A name that the user's files never spell, or spell only inside a device function,
    cannot be one of their constants. So a name that only the toolkit or the system
    defines stays a size.
    """

    def __init__(self, sources: Iterable[Source], unit: Unit) -> None:
        defines = (" ".join(define) for define in unit.defines())
        of_nvcc = (os.environ.get(name, "") for name in _FLAG_VARIABLES)
        given = " ".join([*defines, *unit.flags(), *of_nvcc])
        self._outside = set(_WORD.findall(re.sub(r"-D\B", " ", given)))
        self._anywhere: set[str] = set()
        for source in sources:
            self._anywhere.update(_WORD.findall(source.code))
            for code in _outside_functions(source):
                self._outside.update(_WORD.findall(code))

    def may_be_constant(self, name: str) -> bool:
        """Return whether a name is worth asking the compiler about."""
        is_used_macro = len(name) > 1 and name.isupper() and name in self._anywhere
        return is_used_macro or self._can_be_pasted(name)

    def _can_be_pasted(self, name: str) -> bool:
        """Return whether a name is a known word, or several that `##` could join."""

        @cache
        def is_made(start: int) -> bool:
            stops = range(start + 1, len(name) + 1)
            return not stops or any(
                name[start:stop] in self._outside and is_made(stop) for stop in stops
            )

        return is_made(0)


def means_warp_size(name: str, sources: Iterable[Source]) -> bool:
    """Return whether a name is `warpSize`, or a macro that may expand to it."""
    macros = [m for each in sources for m in each.macros if not m.body.startswith("(")]
    names: set[str] = set()
    found = {name}
    while found:
        names |= found
        bodies = (macro.body for macro in macros if macro.name in found)
        found = set(_WORD.findall(" ".join(bodies))) - names
    return "warpSize" in names


def constants_in_body(source: Source, line: int, kernel: str) -> set[str]:
    """Return the names that the kernel at `line` plainly declares as constants.

    No question can reach into a body, so this reads the text. The result is used only
    to refuse a size of the same name, and never as a value.
    """
    code = source.code_of(line, len(source.lines))
    head = re.match(rf".*?\b{re.escape(kernel)}\s*(?:<.*>\s*)?\([^;{{}}]*\{{", code)
    end = head and _end_of_body(code.replace("#", " "), head.end())
    body = code[head.end() : end] if head and end else ""
    names = set(re.findall(r"#\s*define\s+(\w+)\s", body))
    for declared in re.findall(r"\bconstexpr\s+(\w[^;]*)", body):
        names.update(re.findall(r"(?:^[\w\s:]*?|,\s*)(\w+)\s*(?:=(?!=)|\{)", declared))
    for declared in re.findall(r"\bconst\s[^;]*;", body):
        names.update(re.findall(r"(\w+)\s*=\s*\d\w*\s*[,;]", declared))
    for listed in re.findall(r"\benum\b(?!\s+class)[^;{}]*\{([^}]*)", body):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", listed))
    return names


def _outside_functions(source: Source) -> Iterator[str]:
    """Yield a source's code outside device functions. When in doubt, include it."""
    lines = list(source.lines)
    for first, last in source.directives.items():
        yield source.code_of(first, last)
        # Leave a `#` for each conditional, since one may unbalance the braces.
        mark = "#" if lines[first - 1].lstrip(" \t#").startswith(("if", "el")) else ""
        lines[first - 1 : last] = [mark] * (last - first + 1)
    code, end = "\n".join(lines), 0
    for function in _FUNCTION.finditer(code):
        head = function[1]
        if function.start() >= end and head.rstrip().endswith(")") and "#" not in head:
            yield code[end : function.start()]
            end = _end_of_body(code, function.end()) or function.start()
    yield code[end:]


def _end_of_body(code: str, start: int) -> int | None:
    """Return the offset after a body's closing brace; None if a `#` comes first."""
    depth = 1
    for mark in _BRACE_OR_DIRECTIVE.finditer(code, start):
        if mark[0] == "#":
            return None
        depth += 1 if mark[0] == "{" else -1
        if not depth:
            return mark.end()
    return None
