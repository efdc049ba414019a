"""The path at which pickles find the results of `cudagen.profile`."""

from .backends.cuda.timing import Timing as Timing
from .backends.cuda.timing import Timings as Timings
