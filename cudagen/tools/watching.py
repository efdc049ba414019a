"""Builds again whenever `check` would call an output stale.

It runs that check itself: soon after the time stamp of anything that the last check
looked at has changed, and every few seconds in any case.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..generator.output import manifest
from ..generator.output.folder import Changes
from ..generator.pipeline import Options
from ..generator.project.packages import Package
from ..generator.report import NOTE, SILENT, BuildError, Report, UsageError, message_of
from .evidence import Evidence, Stamps, gather, paths_behind, stamps

Rebuild = Callable[[Package, Options, Report], Changes]

POLL_SECONDS = 0.1
RECHECK_SECONDS = 5.0
REST_PER_WORK = 50  # Work that no change asked for takes one part in so many of a core.
_SETTLE_SECONDS, _MOST_SETTLES = 0.03, 12


class Watcher:
    def __init__(
        self,
        load: Callable[[], list[Package]],
        build: Rebuild,
        options: Options,
        report: Report,
        after_build: Callable[[], None] = lambda: None,
    ) -> None:
        self._load, self._build, self._after_build = load, build, after_build
        self._options, self._report = options, report
        load()  # At the start, wrong settings are fatal.
        self._settings_error = ""
        self._paths: set[str] = set()
        # By output:
        self._built_for: dict[Path, Evidence] = {}
        self._manifests: dict[Path, manifest.Manifest] = {}
        self._failed: set[Path] = set()
        self.stop = threading.Event()

    def run(self) -> None:
        """Until `stop` is set."""
        seen: Stamps = {}
        recheck_at = pause = 0.0
        while not self.stop.wait(pause):
            started, used = time.monotonic(), time.thread_time()
            now = stamps(self._paths)
            pause = max(POLL_SECONDS, REST_PER_WORK * (time.thread_time() - used))
            if now != seen or started >= recheck_at:
                changed, seen = now != seen, self._settled(now)
                self._update(retry=not changed)
                rest = REST_PER_WORK * (time.monotonic() - started)
                recheck_at = time.monotonic() + max(RECHECK_SECONDS, rest)

    def _settled(self, now: Stamps) -> Stamps:
        """Lets a save or a checkout finish."""
        for _ in range(_MOST_SETTLES):
            time.sleep(_SETTLE_SECONDS)
            before, now = now, stamps(self._paths)
            if now == before:
                break
        return now

    def _update(self, retry: bool) -> None:
        try:
            packages = self._load()
        except (UsageError, OSError) as error:
            if str(error) != self._settings_error:
                self._report.error(str(error))
            self._settings_error = str(error)
            self._built_for.clear()
            return
        self._settings_error = ""
        self._failed &= {package.output for package in packages}
        paths, built = set(), False
        for package in packages:
            evidence, output = gather(package), package.output
            is_news = evidence != self._built_for.get(output)
            # What failed it may lie outside the evidence, as a full disk does.
            if retry and not is_news and output in self._failed:
                is_news = self._attempt(package, Report(SILENT))
            if is_news:
                built, self._built_for[output] = True, evidence
                if self._attempt(package, self._report):
                    evidence = gather(package)
                    # If a save during the build left it stale, that is news again.
                    if not evidence.problems:
                        self._built_for[output] = evidence
                    else:
                        del self._built_for[output]
            paths |= paths_behind(evidence)
        self._paths = paths
        if built and not self._failed:
            self._options = self._options._replace(force=False)
            self._after_build()
        if built:
            self._report.say(NOTE, "cudagen: watching for changes")

    def _attempt(self, package: Package, report: Report) -> bool:
        output = package.output
        try:
            self._remember(output)
            remembered = self._manifests.get(output, self._options.remembered)
            self._build(package, self._options._replace(remembered=remembered), report)
            self._remember(output)
        except (BuildError, UsageError, OSError) as error:
            report.error(message_of(error))
            self._failed.add(output)
            return False
        self._failed.discard(output)
        return True

    def _remember(self, output: Path) -> None:
        if recorded := manifest.read(output):
            self._manifests[output] = recorded
