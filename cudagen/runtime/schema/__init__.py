"""What a build consists of: its description and its images. It imports `common`.

The generator writes these, and the runtime reads them.
"""
