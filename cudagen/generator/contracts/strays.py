"""Reports the tags that belong to no contract, so that none is lost in silence."""

from collections.abc import Sequence

from .mistakes import Line, Mistakes
from .reading import parses
from .tags import (
    CALL,
    CODE_SIGN,
    LIKE_CALL,
    loose_tags,
    meant_tag,
    misspelt,
    refuse_call_within_prose,
    visible,
    with_examples,
)


def refuse_strays(lines: Sequence[Line], kernel: str, mistakes: Mistakes) -> None:
    """Refuse the tags of a comment that no kernel takes as its contract.

    `kernel` is what the language calls one. A line of plain words that does not parse
    may be prose, and gets only a warning.
    """
    if call := next((line for line in lines if CALL.match(line.text)), None):
        mistakes.add(
            call,
            f"this @call is attached to no kernel. Put it directly above a {kernel}, "
            "on a line of its own, with no empty line between",
        )
        return
    for line, tag, is_whole in loose_tags(lines, parses):
        is_tag = is_whole or CODE_SIGN.search(line.text)
        report = mistakes.add if is_tag else mistakes.warn
        report(
            line,
            f"this @{tag} is part of no contract. Move it into the comment that has "
            "the @call, with no empty line between, or put it in backticks if it is "
            "only prose",
        )
    for _, line, in_example in with_examples(lines):
        if (meant := meant_tag(line.text)) and not in_example and parses(meant):
            report = mistakes.add if CODE_SIGN.search(meant) else mistakes.warn
            report(line, f"{misspelt(meant)}, in the comment that has the @call")


def check_plain_comment(lines: Sequence[Line], mistakes: Mistakes) -> None:
    """Tell of what looks like a contract, above a kernel that has none."""
    refuse_call_within_prose(lines, parses, mistakes)
    slips = [line for line in lines if LIKE_CALL.match(visible(line.text))]
    for line in slips[:1]:
        mistakes.warn(
            line,
            "this starts no contract, so the kernel is no function. Write `@call` in "
            "lower case, with a space after it and no invisible character before it",
        )
    for line, tag, is_whole in () if slips else loose_tags(lines, parses):
        if is_whole:
            mistakes.warn(
                line,
                f"@{tag} has no effect, as the kernel has no contract. Add a line like "
                "`@call x[n] -> y[n]`, or put the tag in backticks if it is only prose",
            )
