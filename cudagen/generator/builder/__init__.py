"""Builds jobs, several at once, whatever their language.

`scheduler` runs the jobs, and `snapshot` records what each one read. `records`,
`instances` and `winners` add the results of tuning. This folder imports `project` and
the layers below it.
"""
