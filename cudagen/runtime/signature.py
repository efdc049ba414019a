"""The path at which pickles find `Param`."""

from .types.signature import Param as Param
