# The hook of .pre-commit-hooks.yaml, run from this checkout's own environment.
repos:
  - repo: local
    hooks:
      - id: cudagen
        name: cudagen
        entry: .venv/bin/python -m cudagen --hook --quiet
        language: system
        pass_filenames: false
        always_run: true
      - id: cudagen-verify
        name: cudagen verify
        entry: .venv/bin/python -m cudagen verify --hook
        language: system
        pass_filenames: false
        always_run: true
