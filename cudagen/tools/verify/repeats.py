"""Writes the few lines of Python that repeat a fault."""

from collections.abc import Mapping

from ...runtime.contracts.member import Member
from ...runtime.schema.contracts import INPUT
from .subject import Subject

OWN_KEYWORDS = "reference", "inputs", "rtol", "atol", "seed", "allow"  # of `verify`


def expression_for(subject: Subject, member: Member | None) -> str:
    """Spell a function as users reach it, or else one of its members."""
    module, function = subject.module, subject.function
    family = function.members[0].overload.family
    held = [
        module.kernels.get((kind, family)) for kind in ("family", "name", "composite")
    ]
    names = (
        name
        for name, value in module.namespace.items()
        if any(value is each for each in held if each)
    )
    whole = f"{module.display_name.rpartition('.')[2]}.{next(names, family)}"
    overloads = function.dispatcher.build.find(("family", family))
    if len(overloads) == 1 or (member is None and function.key[0] == "family"):
        return whole
    overload = (member or function.members[0]).overload
    if [each.name for each in overloads].count(
        overload.name
    ) == 1 and "<" in overload.name:
        return f'{whole}.of("{overload.name.partition("<")[2][:-1]}")'
    symbols = list(dict.fromkeys(each.info.symbol for each in overloads))
    return f"{whole}.members[{symbols.index(overload.info.symbol)}]"


def lines_for(
    callee: str,
    member: Member,
    code: Mapping[str, str] | None,
    seed: int,
    options: Mapping[str, str],
) -> list[str]:
    """Return source that calls `verify`, with the arguments in `code` if it has any."""
    named = [f"{name}={value}" for name, value in options.items()]
    named += [f"seed={seed}"] if seed else []
    passed, is_positional = [], True
    keywords = [each.keyword for each in member.contract.each(INPUT)]
    for keyword in dict.fromkeys([*keywords, *(code or ())]):
        is_positional &= keyword in keywords and keyword in (code or ())
        if code and keyword in code:
            passed.append((keyword, is_positional))
    if not code or any(k in OWN_KEYWORDS and not is_first for k, is_first in passed):
        return [f"cudagen.verify({', '.join([callee, *named])})"]
    # A variable must not hide the names that the lines use.
    taken = {"rng", "np", "cudagen", "ml_dtypes", callee.partition(".")[0]}
    variables = {keyword: keyword + "_" * (keyword in taken) for keyword in code}
    lines = [f"{variables[keyword]} = {value}" for keyword, value in code.items()]
    if any("rng." in each for each in code.values()):
        lines.insert(0, f"rng = np.random.default_rng({seed})")
    arguments = [
        variables[k] if is_first else f"{k}={variables[k]}" for k, is_first in passed
    ]
    return [*lines, f"cudagen.verify({', '.join([callee, *arguments, *named])})"]
