"""Re-exports the results of `cudagen.tune` at the path that format 2 pickles name."""

from ..runtime.frozen import add_former_module
from .tune.report import Outcome, TuningReport

add_former_module(f"{__name__}.report", Outcome=Outcome, TuningReport=TuningReport)
