"""Asks the compiler for the constants that contracts use, and which branches it takes.

It compiles a copy of the sources in which each question stands just above its kernel,
and so sees the same macros, namespaces and template parameters.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...model.module import Constant, Position
from ...project.fingerprints import normalised
from ...project.labels import INSTALLED, is_tracked
from ...reporting.errors import SOURCE_ROOT, BuildError
from ..compiling.compile import translate
from ..compiling.unit import Translation, Unit
from ..reflection.signatures import Signatures
from .branches import Branch

_ERROR = re.compile(r"<contract>[(:](\d+)\D.*?error[^:]*: (.*)")
# Each is one line, whose number tells the compiler's errors apart.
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
IS_OBJECT = "it is an object, and no plain number"
_NO_OBJECT = f'static_assert(!__is_class(decltype(cudagen_value{{}})), "{IS_OBJECT}"); '
_BRANCH = "#define cudagen_branch{n}\n"
_IF_TAKEN = "#ifdef cudagen_branch{n}\n__device__ int cudagen_taken{n} = 1;\n#endif\n"
# A question that fails only where none can stand.
_CONTROL = "0"
_NOT_THE_COPY = "an absolute path leads to this file, where only `include` should"


class Question(NamedTuple):
    site: Position
    header: str  # the parameters of the kernel's template, if it has one
    name: str  # as the contract's data has it: `TILE`, `cpp("...")` or `dtype("...")`


class Answers(NamedTuple):
    values: dict[tuple[Question, str], Constant]  # by the kernel's C++ name too
    errors: dict[Question, str]
    unasked: set[Question]  # those of `errors` that failed for no fault of their own


async def ask_branches(
    unit: Unit, read: Collection[str], branches: Sequence[Branch]
) -> dict[Branch, bool]:
    """Return whether the compiler takes each branch of the files that it `read`."""
    # A mark at the top of each file shows that the compiler read the copy of it.
    tops = list(dict.fromkeys(Position(branch.file, 1) for branch in branches))
    ends = [Position(branch.file, branch.stop) for branch in branches]
    marks = [*ends, *tops]
    inserted = {place: _BRANCH.format(n=n) for n, place in enumerate(marks)}
    appended = "".join(_IF_TAKEN.format(n=n) for n in range(len(marks)))
    translation, log = await _compile_copy(unit, "branches", read, inserted, appended)
    ptx = (translation and translation.signatures) or ""
    taken = {marks[int(n)] for n in re.findall(r"\bcudagen_taken(\d+)", ptx)}
    for file, _ in sorted(set(tops) - taken):
        raise BuildError(
            f"{SOURCE_ROOT}{file}: error: the compiler cannot tell which branch of an "
            f"#if holds a contract: {log or _NOT_THE_COPY}. Move the comment out of "
            "the #if, or the whole kernel into it"
        )
    return {branch: end in taken for branch, end in zip(branches, ends, strict=True)}


async def ask(
    unit: Unit, read: Collection[str], asked: Collection[tuple[Question, str]]
) -> Answers:
    """Return the answer to each question, for the kernel that is paired with it.

    `read` are the labels of the files that the unit's compile needs. Questions that the
    compiler rejects are dropped, and the others are asked again.
    """
    answers = Answers({}, {}, set())
    while remaining := [each for each in asked if each[0] not in answers.errors]:
        controls = {(q._replace(name=_CONTROL), name): None for q, name in remaining}
        pairs = [*controls, *remaining]
        numbered = list(dict.fromkeys(question for question, _ in pairs))
        inserted, appended, variables = _written(numbered, pairs)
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
            answers.errors[question] = f"it is no {'dtype' if is_dtype else 'number'}"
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
        translation = await translate(_copied(unit, read, inserted))
    except BuildError as error:
        return None, str(error)
    return translation, translation.signature_log


def _cpp(name: str) -> str:
    match = re.fullmatch(r'(cpp|dtype)\("(.*)"\)', name)
    if not match:
        return name
    return match[2] if match[1] == "cpp" else f"({match[2]}*)nullptr"


def _written(
    questions: list[Question], asked: Iterable[tuple[Question, str]]
) -> tuple[dict[Position, str], str, dict[tuple[Question, str], str]]:
    """The C++ for each site and for the end, and the variable of each answer."""
    inserted: dict[Position, str] = defaultdict(str)
    numbers = {question: number for number, question in enumerate(questions, 1)}
    for (site, header, name), number in numbers.items():
        text = _IN_TEMPLATE if header else _PLAIN
        check = _NO_OBJECT.format("" if header else number) * name.isidentifier()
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


def _copied(
    unit: Unit, read: Collection[str], inserted: Mapping[Position, str]
) -> Unit:
    """The same unit, of a copy that has the same paths below a new root."""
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
    for label in filter(
        is_tracked, sorted({*read, *(each for _, each in unit.included())})
    ):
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
