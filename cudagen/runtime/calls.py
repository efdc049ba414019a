"""Re-exports the result of `explain` at the path that format 2 pickles name."""

from .dispatch.explanation import Explanation
from .frozen import add_former_module

add_former_module(f"{__name__}.explanation", Explanation=Explanation)
