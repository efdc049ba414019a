"""Fills in templates, and formats the result with black."""

from functools import cache

import black
import jinja2
from black.mode import TargetVersion

from ..store.output import HEADER
from ..store.own_files import template_folder

# Where a template lets a long file be formatted in parts, two empty lines apart.
# black's time and memory grow faster than its input. No literal holds this character.
_CUT = "\0"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(name: str, /, **values: object) -> str:
    """Fill in a template. Pass the text of a module through `formatted` next."""
    template = _environment().get_template(name)
    return template.render(header=HEADER, cut=_CUT, **values)


def formatted(text: str) -> str:
    """Format a rendered module with black, one part at a time."""
    mode = black.Mode(target_versions={TargetVersion.PY311})
    return "\n\n".join(black.format_str(part, mode=mode) for part in text.split(_CUT))
