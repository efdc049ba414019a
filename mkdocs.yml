site_name: cudagen
site_dir: build/site
use_directory_urls: false  # So that the site also opens from disk.
strict: true
hooks: [docs/hooks.py]
watch: [cudagen, README.md, CONTRIBUTING.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

# Paths start from the top of the repository; see docs/hooks.py.
nav:
  - Home: README.md
  - docs/tutorial.md
  - examples/README.md
  - Guides:
      - docs/guides/calling.md
      - docs/guides/contracts.md
      - docs/guides/frameworks.md
      - docs/guides/steps.md
      - docs/guides/large-models.md
      - docs/guides/testing.md
      - docs/guides/emulation.md
      - docs/guides/debugging.md
      - docs/guides/compiling.md
      - docs/guides/tuning.md
      - docs/guides/tensor-maps.md
      - docs/guides/wgsl.md
      - docs/guides/moving.md
      - docs/guides/existing-code.md
      - docs/guides/targets.md
      - docs/guides/toolkits.md
      - docs/guides/shipping.md
      - docs/guides/pre-commit.md
      - docs/guides/windows.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/contract-syntax.md
      - docs/reference/arguments.md
      - docs/reference/settings.md
      - docs/reference/library.md
      - docs/reference/errors.md
      - docs/reference/performance.md
      - docs/reference/platforms.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md
