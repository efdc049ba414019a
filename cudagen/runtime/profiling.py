"""Re-exports the results of `cudagen.profile` at the path that pickles name."""

from .backends.cuda.timing import Timing as Timing
from .backends.cuda.timing import Timings as Timings
