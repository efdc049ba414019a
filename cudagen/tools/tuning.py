"""Re-exports the results of `cudagen.tune` at the path used by format 2 pickles."""

from ..runtime.frozen import add_former_module
from .tune.report import Outcome, TuningReport

add_former_module(f"{__name__}.report", Outcome=Outcome, TuningReport=TuningReport)
