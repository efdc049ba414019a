"""Imports wgpu and NumPy for the back end, or says how to install them."""

try:
    import numpy as np
    import wgpu
except ModuleNotFoundError as error:
    raise ImportError(
        f"shaders need {error.name} to run; install cudagen with its extra `wgpu`, or "
        "run `pip install wgpu numpy`"
    ) from error

__all__ = ["np", "wgpu"]

# `devices.py` and `pipelines.py` use wgpu's private parts, which may change.
SERIES = "0.33"

if not wgpu.__version__.startswith(f"{SERIES}."):
    raise ImportError(
        f"shaders need wgpu {SERIES} to run, but {wgpu.__version__} is installed; run "
        f"`pip install 'wgpu=={SERIES}.*'`"
    )
