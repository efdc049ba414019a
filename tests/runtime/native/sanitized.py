"""Runs pytest with a sanitised build of the extension, for `make test-sanitized`.

AddressSanitizer is preloaded into this process, but must not reach its children: nvcc
crashes with it. Without it they cannot load the extension, so they are told not to.
"""

import os
import sys
from pathlib import Path

import pytest

from cudagen.runtime import native

if __name__ == "__main__":
    if (
        not native.extension
        or b"__asan_" not in Path(native.extension.__file__).read_bytes()
    ):
        sys.exit("the sanitised build of the extension was not imported")
    del os.environ["LD_PRELOAD"], os.environ["PYTHONMALLOC"]
    os.environ["CUDAGEN_PURE_PYTHON"] = "1"
    # A sanitiser ends the process, so its report must not go to a captured descriptor.
    sys.exit(pytest.main(["--capture=sys", *sys.argv[1:]]))
