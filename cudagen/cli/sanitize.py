"""`cudagen sanitize`: runs a command under compute-sanitizer, with no memory pools.

A pool hands out parts of one large allocation. The sanitizer knows only that
allocation, and so would miss an overrun from one array into the next.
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

# The sanitizer loses the exit status of a command that never uses CUDA. So the command
# runs within a wrapper, which writes that status to the file named by its first
# argument.
_IN_SHELL = '"$@"; status=$?; echo $status > "$0"; exit $status'
_IN_PYTHON = (
    "import pathlib, subprocess, sys; status = subprocess.call(sys.argv[2:]); "
    "pathlib.Path(sys.argv[1]).write_text(str(status)); sys.exit(status)"
)
_STATUS_WRAPPER = (
    (sys.executable, "-I", "-S", "-c", _IN_PYTHON)
    if sys.platform == "win32"
    else ("/bin/sh", "-c", _IN_SHELL)
)

_OPTIONS = (
    *("--error-exitcode", "1"),
    *("--launch-timeout", "0"),  # No limit: a program may first use CUDA late.
    *("--report-api-errors", "no"),  # Libraries probe the driver, and expect errors.
    *("--require-cuda-init", "no"),
    *("--show-backtrace", "device"),
    *("--target-processes", "all"),
)
_PADDING = "--padding", "256"  # A gap after each allocation, for overruns to land in.
# Matches a stack frame in the sanitizer's report that has no file and line.
_WITHOUT_LINE = re.compile(
    r"^=+ +(?:at|.* access at) (.+?)\+0x\w+(?: \[.*)?$", re.MULTILINE
)
_ERROR_SUMMARY = re.compile(r"ERROR SUMMARY: [1-9]|SUMMARY: .*\([1-9]")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cudagen sanitize",
        usage="cudagen sanitize [--tool NAME] -- COMMAND...",
        description=(
            "Runs a command under compute-sanitizer, with the memory pools of "
            "torch and CuPy off, so that an overrun of one element is seen."
        ),
    )
    tools = "memcheck", "racecheck", "initcheck", "synccheck"
    parser.add_argument("--tool", choices=tools, default=tools[0])
    parser.add_argument("command", metavar="COMMAND", nargs="+")
    return parser


def sanitize(words: list[str]) -> int:
    """Return the command's status, or 1 if it passed but the sanitizer found errors."""
    arguments = _parser().parse_args(words)
    program = find_sanitizer(shared_settings({}).cuda_home)
    if not program:
        raise UsageError(
            "compute-sanitizer is in no CUDA toolkit and not on PATH. It comes with the"
            " CUDA toolkit, and in conda-forge's package cuda-sanitizer-api"
        )
    if not shutil.which(arguments.command[0]):
        raise UsageError(
            f"{arguments.command[0]} is not a program. Give a whole command, as in: "
            "cudagen sanitize -- python train.py"
        )
    with tempfile.TemporaryDirectory(prefix="cudagen-") as folder:
        log, status_file = Path(folder, "log"), Path(folder, "status")
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), folder)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        command = [program, "--tool", arguments.tool, "--log-file", log, *_OPTIONS]
        if arguments.tool == "memcheck":
            command += _PADDING
        try:
            sanitizer_status = subprocess.call(
                [*command, *_STATUS_WRAPPER, status_file, *arguments.command],
                env=os.environ | _NO_POOL | {"PYTHONPATH": path},
            )
        finally:
            report = _read(log)
            _show(report)
        command_status = _read(status_file)
        if not command_status:
            raise UsageError(
                f"{program} could not run the command. It needs a GPU and a driver "
                "that it supports; see `cudagen doctor`"
            )
    found_errors = sanitizer_status or _ERROR_SUMMARY.search(report)
    return int(command_status) or (1 if found_errors else 0)


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _show(log: str) -> None:
    sys.stderr.write(log)
    if frame := _WITHOUT_LINE.search(log):
        Report().warn(
            f"{frame[1]} has no line numbers. If cudagen built it, generate again "
            "with --debug, or pass debug=True to cudagen.compile"
        )
