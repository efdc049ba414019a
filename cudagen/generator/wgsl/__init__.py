"""WGSL as a source language, compiled by naga. Start reading at `frontend.py`.

This folder imports `output` and the layers below it.
"""
