"""What a build consists of: its description, its images, and what its PTX shows.

The generator writes these, and the runtime reads them. This folder imports no other.
"""
