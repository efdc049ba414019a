"""The path at which pickles of format 2 find the results of `cudagen.tune`."""

from ..runtime.frozen import add_former_module
from .tune.report import Outcome, TuningReport

add_former_module(f"{__name__}.report", Outcome=Outcome, TuningReport=TuningReport)
