"""The command line's output: messages, a progress bar on a terminal, and a log file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..generator.report import DETAIL, NOTE, Report

if TYPE_CHECKING:
    from rich.progress import Progress


class Console(Report):
    """Shows the messages from level `visible` up, and writes every message to `log`."""

    def __init__(self, visible: int, log: Path | None) -> None:
        super().__init__(DETAIL if log else visible)
        self._visible, self.log_failed = visible, False
        self._log = log and log.open("w", encoding="utf-8", errors="backslashreplace")
        self._bar: Progress | None = None

    def close(self) -> None:
        """Close the log file."""
        if self._log:
            with suppress(OSError):  # `say` has reported any failure to write.
                self._log.close()

    def say(self, level: int, text: str) -> None:
        if self._log and not self.log_failed:
            try:
                print(text, file=self._log, flush=True)
            except OSError as error:
                self.log_failed = True
                self.error(f"{self._log.name}: {error.strerror}; the log ends here")
        if level < self._visible:
            return
        if self._bar:
            self._bar.console.out(text, highlight=False)
        else:
            self.show(text)

    @contextmanager
    def compiling(self, total: int) -> Iterator[None]:
        with super().compiling(total):
            if self._visible > NOTE or not sys.stderr.isatty():
                yield
                return
            from rich import console, progress  # Slow to import; only a bar needs it.

            self._bar = progress.Progress(
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
            )
            self._bar.add_task("", total=total)
            try:
                with self._bar:
                    yield
            finally:
                self._bar = None

    def compiled(self, name: str) -> None:
        if self._bar is None:
            super().compiled(name)
            return
        self._bar.update(self._bar.task_ids[0], advance=1, description=name)
        self.say(DETAIL, f"cudagen: finished {name}")
