"""Pickles name these."""

from .backends.cuda.timing import Timing as Timing
from .backends.cuda.timing import Timings as Timings
