"""The two ways in which a run fails."""


class UsageError(Exception):
    """Wrong usage, settings or toolchain. The exit status is 2."""


class BuildError(Exception):
    """A source did not build. The exit status is 1."""
