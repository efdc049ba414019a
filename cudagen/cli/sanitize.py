"""`cudagen sanitize`: runs a command under compute-sanitizer, with no memory pools.

A pool hands out parts of one large allocation, within which nothing is out of bounds.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..generator.cuda.installations import find_sanitizer
from ..generator.project.packages import shared_settings
from ..generator.report import Report, UsageError

_NO_POOL = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
# The sanitizer loses the status of a command that ends before it uses CUDA.
_IN_SHELL = '"$@"; status=$?; echo $status > "$0"; exit $status'
_IN_PYTHON = (
    "import pathlib, subprocess, sys; status = subprocess.call(sys.argv[2:]); "
    "pathlib.Path(sys.argv[1]).write_text(str(status)); sys.exit(status)"
)
_NOTING_STATUS = (
    (sys.executable, "-I", "-S", "-c", _IN_PYTHON)
    if sys.platform == "win32"
    else ("/bin/sh", "-c", _IN_SHELL)
)
_OPTIONS = (
    *("--error-exitcode", "1"),
    *("--launch-timeout", "0"),  # Wait for ever: a program may come to CUDA late.
    *("--report-api-errors", "no"),  # Libraries probe the driver, and expect errors.
    *("--require-cuda-init", "no"),
    *("--show-backtrace", "device"),
    *("--target-processes", "all"),
)
_PADDING = "--padding", "256"  # Or an overrun could land in the next array.
_WITHOUT_LINE = re.compile(
    r"^=+ +(?:at|.* access at) (.+?)\+0x\w+(?: \[.*)?$", re.MULTILINE
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cudagen sanitize",
        usage="cudagen sanitize [--tool NAME] -- COMMAND...",
        description="Runs a command under compute-sanitizer, with the memory pools of "
        "torch and CuPy off, so that an overrun of one element is seen.",
    )
    tools = "memcheck", "racecheck", "initcheck", "synccheck"
    parser.add_argument("--tool", choices=tools, default=tools[0])
    parser.add_argument("command", metavar="COMMAND", nargs="+")
    return parser


def sanitize(words: list[str]) -> int:
    arguments = _parser().parse_args(words)
    program = find_sanitizer(shared_settings({}).cuda_home)
    if not program:
        raise UsageError(
            "compute-sanitizer was found in no toolkit, nor on PATH. It comes with the "
            "CUDA toolkit, and in conda-forge's package cuda-sanitizer-api"
        )
    if not shutil.which(arguments.command[0]):
        raise UsageError(
            f"{arguments.command[0]} is no program. Give a whole command, as in: "
            "cudagen sanitize -- python train.py"
        )
    with tempfile.TemporaryDirectory(prefix="cudagen-") as folder:
        log, noted = Path(folder, "log"), Path(folder, "status")
        hook = Path(__file__).with_name("unpooling.py")
        shutil.copy(hook, Path(folder, "sitecustomize.py"))
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        command = [program, "--tool", arguments.tool, "--log-file", log, *_OPTIONS]
        command += _PADDING * (arguments.tool == "memcheck")
        try:
            status = subprocess.call(
                [*command, *_NOTING_STATUS, noted, *arguments.command],
                env=os.environ | _NO_POOL | {"PYTHONPATH": path},
            )
        finally:
            _show(report := _text(log))
        if not _text(noted):
            raise UsageError(
                f"{program} could not run the command. It needs a GPU and a driver "
                "that it supports; see `cudagen doctor`"
            )
        has_errors = bool(re.search(r"ERROR SUMMARY: [1-9]|SUMMARY: .*\([1-9]", report))
        return int(_text(noted)) or int(bool(status) or has_errors)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _show(log: str) -> None:
    sys.stderr.write(log)
    if lacking := _WITHOUT_LINE.search(log):
        Report().warn(
            f"{lacking[1]} has no line numbers. If cudagen built it, generate again "
            "with --debug, or pass debug=True to cudagen.compile"
        )
