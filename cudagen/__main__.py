"""Runs the command line, as `python -m cudagen`."""

import sys

try:
    from .cli.main import program
except KeyboardInterrupt:  # Too early for `program` to report it.
    print("cudagen: interrupted", file=sys.stderr)
    sys.exit(130)

sys.exit(program())
