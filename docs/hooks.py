"""Lays the site out like the repository, so that the same links work in both.

MkDocs builds only what is in `docs/`, but the manual also links to the README, the
changelog and the examples.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

REPOSITORY = Path(__file__).parents[1]
PUBLISHED = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "docs/**/*.md",
    "docs/**/*.svg",
    "examples/README.md",
    "examples/*.ipynb",
    "examples/*/*.py",
    "examples/*/pyproject.toml",
    "examples/*/*.cu*",
    "examples/*/kernels/*.cu",
    "kernels/*.cu",
]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Return the theme's files, and the published ones at their repository paths."""
    site = [file for file in files if file.src_dir != config.docs_dir]
    for pattern in PUBLISHED:
        for path in sorted(REPOSITORY.glob(pattern)):
            name = path.relative_to(REPOSITORY).as_posix()
            site.append(
                File(name, str(REPOSITORY), config.site_dir, config.use_directory_urls)
            )
    return Files(site)
