"""Runs jobs, several at once, to builds. It imports `project` and all below that."""
