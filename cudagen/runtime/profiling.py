"""Re-exports `Timing` and `Timings`, because pickles import them from this module."""

from .backends.cuda.timing import Timing as Timing
from .backends.cuda.timing import Timings as Timings
