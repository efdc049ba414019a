"""From a template to formatted source."""

from functools import cache

import jinja2

from ..store.output import HEADER
from ..store.own_files import template_folder
from .layout import laid_out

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


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


def render(name: str, /, **values: object) -> str:
    """The text as the template lays it out. A module's must then be `formatted`."""
    return template(name).render(header=HEADER, cut=_CUT, **values)


def formatted(text: str) -> str:
    return "\n\n".join(laid_out(part) or by_black(part) for part in text.split(_CUT))


def by_black(text: str) -> str:
    import black  # Slow to import, and few modules need it.
    from black.mode import TargetVersion

    mode = black.Mode(target_versions={TargetVersion.PY311})
    return black.format_str(text, mode=mode)
