"""Tells a contract's tags from the prose around them, and joins wrapped lines.

A formatter may break a tag at any space, with no indent, and may join the overflow to
the prose below. So the lines below a tag, up to an empty line or another tag, are read
in three steps:

1. Lines that are indented further than the tag continue it.
2. More lines continue it, as many as give the longest text that parses.
3. The rest is prose. If it starts like a continuation, that is an error, because
   nothing shows where the tag ends.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from itertools import accumulate, takewhile

from .mistakes import Line, Mistakes

# The tags that describe a launch, and the most values that each takes.
LAUNCH = {"threads": 3, "grid": 3, "block": 3, "cluster": 3, "shared": 1}
FOR_FRAMEWORKS = "backward", "deterministic", "autocast", "batch"
GIVEN_ONCE = "call", *LAUNCH, *FOR_FRAMEWORKS
_OURS_ALONE = (
    *GIVEN_ONCE,
    "let",
    "require",
    "scratch",
    "tune",
    "inplace",
    "assume",
    "run",
)
# Other documentation tools have `@function` too, so it counts only beside a `@run`.
TAGS = *_OURS_ALONE, "function"

# Finds any tag, or a misspelt `@call`. A source with neither has no contracts.
ANY_TAG = re.compile(rf"@(?:{'|'.join(_OURS_ALONE)})\b|[@\\] ?(?i:call)\b")

LONGEST_LINE = 4000

CALL = re.compile(r"\s*@call(?!\S)")
LIKE_CALL = re.compile(r"(?:@ ?|\\)call\b", re.IGNORECASE)

_TAG = re.compile(r"([@\\])(\w+)")
_WITHIN_PROSE = re.compile(rf"(?<=\s)@({'|'.join(_OURS_ALONE)})(?!\S)")
_LIKE_TAG = re.compile(r"@\s*(\w+)(.*)")
# Matches a line that starts with an operator, even one that contracts do not have.
_OPERATOR = re.compile(
    r"""
    (?: -> | [)\],] | && | \|\| | [=<>!]=(?!==|.*==$)
      | (?: \*\* | // | << | >> | <> | [-+*/%?:=<>&|^] ) [\s\d(]
      | [\u2212\u00d7\u00f7\u2260\u2264\u2265] | \u2013[\s\d]  # as typeset
      | (?: and | or | else | AND | OR | ELSE ) [\s(]
      | (?: not\s+ )? in \s* [(\[] (?=\d)
      # These also start sentences, which have a full stop or a clause.
      | (?: if | IF | And | Or ) \b (?=.*(?:[<>]|[=!]=|\bels))
        (?!.*(?:\.$|,\ \w+\ [a-z]))
    ) (?!\s*@) (?: .*\w | (?<=\d) )
    """,
    re.VERBOSE,
)
_BOLD = re.compile(r"\*\*[^\W\d][^*]*(?<!\s)\*\*(?!\w)")  # Markdown, and not a power
_SENTENCE = re.compile(r"[A-Z][a-z]*,? [a-z]")
# Finds characters that are common in an expression or shape, and rare in prose.
CODE_SIGN = re.compile(r"[\[<>=%*+]|\w\(|\b\d+\b")

# Opens or closes a code example within a comment.
_EXAMPLE_MARK = re.compile(r"[@\\](?:end)?(?:code|verbatim)\b|```|~~~")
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
_DOXYGEN_TAGS = frozenset(_DOXYGEN.split())

# Says whether a line, with its tag, parses. Callers pass this function in, because
# importing `parser` here would make a cycle.
Parses = Callable[[str], bool]


def tag_of(text: str) -> str | None:
    """Return the contract's tag that starts a line, if one does."""
    match = _TAG.match(text.lstrip())
    return match[2] if match and match[1] == "@" and match[2] in TAGS else None


def has_steps(lines: Sequence[Line]) -> bool:
    """Return whether a comment or a setting is the contract of a composite."""
    tags = {
        tag_of(line.text)
        for _, line, in_example in with_examples(lines)
        if not in_example
    }
    return "run" in tags and not tags.isdisjoint(("call", "function"))


def visible(text: str) -> str:
    """Strip a line's margins, and invisible characters such as a zero-width space."""
    if not text.isascii():
        text = "".join(each for each in text if unicodedata.category(each) != "Cf")
    return text.strip()


def meant_tag(text: str) -> str | None:
    """Return the corrected line, if a line starts with a near miss of a tag."""
    match = None if tag_of(text) else _LIKE_TAG.match(visible(text))
    if not match or match[1] in _DOXYGEN_TAGS:
        return None
    tag = _nearest_tag(match[1])
    return tag and f"@{tag}{match[2]}"


def _nearest_tag(word: str) -> str | None:
    """Return the tag that `word` misspells, if any."""
    # Lengths must be close, or `@thread_safety` would count as `@threads`.
    as_long = [tag for tag in TAGS if abs(len(tag) - len(word)) <= 2]
    matches = get_close_matches(word.lower(), as_long, n=1, cutoff=0.75)
    return matches[0] if matches else None


def misspelt(meant: str) -> str:
    """Return the message for a line that `meant_tag` corrected to `meant`."""
    return (
        f"this is not a tag; did you mean @{tag_of(meant)}? Retype it, with no space "
        "or invisible character beside the @"
    )


def with_examples(lines: Sequence[Line]) -> Iterator[tuple[int, Line, bool]]:
    """Yield each line with its index, and whether it is part of a code example."""
    in_example = False
    for index, line in enumerate(lines):
        in_example ^= len(_EXAMPLE_MARK.findall(line.text)) == 1
        yield index, line, in_example


def tagged_lines(
    lines: Sequence[Line], parses: Parses, mistakes: Mistakes
) -> list[Line]:
    """Return the tags of a contract's comment, each joined with what continues it."""
    found, prose, resume = [], [], 0
    for index, line, in_example in with_examples(lines):
        if tag_of(line.text):
            below = _paragraph(lines, index)
            text, count = _continued(line, below, parses)
            found.append(line._replace(text=text))
            resume = index + 1 + count
            if _starts_as_continuation(text, below[count:], parses):
                mistakes.add(
                    below[count],
                    f"this starts like the rest of the @{tag_of(text)} above, but the "
                    "two do not parse as one. Correct it, or put an empty comment line "
                    "between the tag and the prose",
                )
        elif index >= resume and not in_example:
            prose.append(index)
            other, meant = _TAG.match(line.text.lstrip()), meant_tag(line.text)
            if meant and not (other and line.text.isascii()):
                mistakes.add(line, misspelt(meant))
            elif other:
                _check_unknown_tag(other[1], other[2], line, mistakes)
    given = {tag_of(line.text) for line in found}.intersection(GIVEN_ONCE)
    for index in prose:
        for tag in _tags_within(lines, index, parses):
            if tag not in given:  # "the @block size" only mentions it.
                mistakes.add(lines[index], _within_prose(tag))
    return found


def loose_tags(
    lines: Sequence[Line], parses: Parses
) -> Iterator[tuple[Line, str, bool]]:
    """Yield each line that starts with a tag, that tag, and whether the line parses."""
    for index, line, in_example in with_examples(lines):
        if (tag := tag_of(line.text)) in _OURS_ALONE and tag and not in_example:
            text, _ = _continued(line, _paragraph(lines, index), parses)
            yield line, tag, parses(text)


def refuse_call_within_prose(
    lines: Sequence[Line], parses: Parses, mistakes: Mistakes
) -> None:
    """Refuse a whole `@call` that follows prose on its line, above a kernel."""
    for index, line, in_example in with_examples(lines):
        has_arrays = re.search(r"@call\s.*(?:\[|->)", line.text) and not in_example
        if has_arrays and "call" in _tags_within(lines, index, parses):
            mistakes.add(line, _within_prose("call"))


def _within_prose(tag: str) -> str:
    return (
        f"@{tag} counts only at the start of a line. Give it a line of its own, below "
        "an empty comment line, or put it in backticks if it is only prose"
    )


def _paragraph(lines: Sequence[Line], index: int) -> list[Line]:
    """Return the lines below `index`, up to an empty line or a tag of any kind."""

    def is_text(line: Line) -> bool:
        return bool(line.text.strip()) and not _TAG.match(line.text.lstrip())

    return list(takewhile(is_text, lines[index + 1 :]))


def _depth(line: Line) -> int:
    text = line.text.expandtabs()
    return len(text) - len(text.lstrip())


def _joins(start: str, pieces: Sequence[str]) -> list[str]:
    """Return `start` joined with zero, one, two... pieces, up to the longest line."""
    texts = accumulate(pieces, lambda text, piece: f"{text} {piece}", initial=start)
    return [next(texts), *takewhile(lambda text: len(text) <= LONGEST_LINE, texts)]


def _continued(line: Line, below: Sequence[Line], parses: Parses) -> tuple[str, int]:
    """Return a tag's whole text, and how many of the lines `below` are part of it."""
    texts = [each.text.strip() for each in below]
    indented = len(list(takewhile(lambda each: _depth(each) > _depth(line), below)))
    joins = _joins(" ".join([line.text.strip(), *texts[:indented]]), texts[indented:])
    # If nothing parses, take the longest, so that the error quotes the whole tag.
    counts = range(len(joins) - 1, -1, -1)
    more = next((count for count in counts if parses(joins[count])), counts[0])
    return joins[more], indented + more


def _words(lines: Sequence[Line]) -> list[str]:
    return [word for line in lines for word in visible(line.text).split()]


def _starts_as_continuation(text: str, rest: Sequence[Line], parses: Parses) -> bool:
    """Return whether the lines in `rest` start as if they continued the tag `text`."""
    first = visible(rest[0].text) if rest else ""
    if _BOLD.match(first):
        return False
    if _OPERATOR.match(first):
        return True
    if text == "@call" and _SENTENCE.match(first):  # Any word would parse as an input.
        return False
    return any(map(parses, _joins(text, _words(rest))[1:]))


def _tags_within(lines: Sequence[Line], index: int, parses: Parses) -> Iterator[str]:
    """Yield the tags that follow prose on a line, and that would parse on their own."""
    text = lines[index].text.strip()
    if text.startswith(("//", "#")):  # The line is commented out.
        return
    paragraph = _paragraph(lines, index)
    below = [each.text.strip() for each in paragraph]
    for match in _WITHIN_PROSE.finditer(text):
        joins = _joins(text[match.start() :], below)
        # If prose follows too, try each prefix that looks like code or ends a sentence.
        words = [*text[match.end() :].split(), *_words(paragraph)]
        for start, following in zip(_joins(match[0], words), words, strict=False):
            if CODE_SIGN.search(start) or following.istitle():
                joins.append(start)
        if any(parses(each) for each in joins if each != match[0]):
            yield match[1]


def _check_unknown_tag(mark: str, word: str, line: Line, mistakes: Mistakes) -> None:
    """Report a line that starts with a mark and a word that make no contract tag."""
    # A backslash also starts LaTeX commands, such as `\left`.
    if word in _DOXYGEN_TAGS or (mark == "\\" and word not in TAGS):
        return
    if nearest := _nearest_tag(word):
        mistakes.add(line, f"there is no tag {mark}{word}; did you mean @{nearest}?")
    else:
        mistakes.warn(
            line,
            f"@{word} is not a tag of contracts or of Doxygen, so this line is only "
            f"text. Check its spelling, or write \\{word} for a tag of your own",
        )
