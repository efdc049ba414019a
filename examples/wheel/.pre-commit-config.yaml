repos:
  # This needs cudagen in the environment that you commit from.
  # docs/guides/pre-commit.md shows how to have pre-commit install it instead.
  - repo: local
    hooks:
      - id: cudagen
        name: cudagen
        entry: cudagen --hook --quiet
        language: system
        pass_filenames: false
        always_run: true
