"""A hatchling build hook, so that a wheel never holds stale output.

It regenerates only what `cudagen --check` calls stale. If the committed output is
fresh, building a wheel therefore needs no compiler.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from ..generator.pipeline import Options, refresh
from ..generator.project import packages as project
from ..generator.report import BuildError, Report, UsageError, message_of


class BuildHook(BuildHookInterface[Any]):
    """The hook that `[tool.hatch.build.hooks.cudagen]` turns on."""

    PLUGIN_NAME = "cudagen"

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Refresh each package, and have it shipped even if git ignores it."""
        root = Path(self.root).resolve()
        try:
            for package in project.load({}, start=root):
                refresh(package, Options(), Report())
                if package.output.is_relative_to(root):
                    folder = package.output.relative_to(root).as_posix()
                    build_data["artifacts"] += [
                        f"/{folder}/**/*.py",
                        f"/{folder}/manifest.json",
                    ]
        except (BuildError, UsageError, OSError) as error:
            raise SystemExit(f"cudagen: error: {message_of(error)}") from None


@hookimpl
def hatch_register_build_hook() -> type[BuildHook]:
    """Return the hook's class. hatchling calls this through an entry point."""
    return BuildHook
