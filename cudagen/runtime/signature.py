"""Re-exports `Param` at the path that pickles name."""

from .types.signature import Param as Param
