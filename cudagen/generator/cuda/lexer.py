"""Tells the comments of C++ text from its code and string literals."""

import re

# Group 1 is a comment.
COMMENT_OR_LITERAL = re.compile(
    r"""(//(?:[^\n]*\\\n)*[^\n]*|/\*(?s:.*?)\*/)"""
    r"""|R"([^\s()\\"]*)\((?s:.*?)\)\2"|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
)
# Comments whose text may matter. The regex above may misjudge where the first two kinds
# end, and so miss a macro that only a contract uses. Lint's words silence warnings.
_MAY_MATTER = re.compile(
    r"[\r\n]\s*#\s*(?:define|undef|if|el|endif|include|line|pragma)"
    r"|(?:\\\s+|\?\?/\s*)\Z"
    r"|NOTREACHED|ARGSUSED|VARARGS"
)


def without_comments(text: str, keep_columns: bool) -> str:
    """Empty each comment, and keep the code on its lines, or in its columns too."""

    def emptied(token: re.Match[str]) -> str:
        comment = token[1]
        if not comment or _MAY_MATTER.search(comment):
            return token[0]
        *above, last = comment.split("\n")
        ends_line = text[token.end() : token.end() + 1] in ("\n", "")
        width = re.sub("[ -~]", " ", last) if keep_columns and not ends_line else ""
        return "/*" + "\n" * len(above) + width + "*/"

    return COMMENT_OR_LITERAL.sub(emptied, text)
