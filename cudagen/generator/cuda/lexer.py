"""Tells the comments of C++ text from its code and string literals."""

import re

# Group 1 is a comment.
COMMENT_OR_LITERAL = re.compile(
    r"""(//(?:[^\n]*\\\n)*[^\n]*|/\*(?s:.*?)\*/)"""
    r"""|R"([^\s()\\"]*)\((?s:.*?)\)\2"|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
)
# Comments that are kept, since their text may matter:
# 1. One that holds a directive. The regex above may have taken real code for a comment,
#    and preprocessed text would not show a change to a macro that only contracts use.
# 2. One that ends in a backslash and a space, or the trigraph `??/`. It may join lines.
# 3. One with a keyword of the old `lint` tool, which silences a compiler warning.
_MAY_MATTER = re.compile(
    r"[\r\n]\s*#\s*(?:define|undef|if|el|endif|include|line|pragma)"
    r"|(?:\\\s+|\?\?/\s*)\Z"
    r"|NOTREACHED|ARGSUSED|VARARGS"
)


def without_comments(text: str, keep_columns: bool) -> str:
    """Empty each comment. Code stays on its line, and optionally in its column."""

    def emptied(token: re.Match[str]) -> str:
        comment = token[1]
        if not comment or _MAY_MATTER.search(comment):
            return token[0]
        *above, last = comment.split("\n")
        ends_line = text[token.end() : token.end() + 1] in ("\n", "")
        width = re.sub("[ -~]", " ", last) if keep_columns and not ends_line else ""
        return "/*" + "\n" * len(above) + width + "*/"

    return COMMENT_OR_LITERAL.sub(emptied, text)
