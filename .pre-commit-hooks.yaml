# `always_run`, since pre-commit would skip a commit that only deletes a source.
- id: cudagen
  name: cudagen
  description: Regenerates what is stale. Needs a compiler only if something is.
  entry: cudagen --hook --quiet
  language: python
  pass_filenames: false
  always_run: true
  require_serial: true

- id: cudagen-check
  name: cudagen --check
  description: Fails if the generated package is stale. Needs no compiler or GPU.
  entry: cudagen --check --quiet
  language: python
  pass_filenames: false
  always_run: true
  require_serial: true

- id: cudagen-verify
  name: cudagen verify
  description: Looks for faults in the functions that have changed. Needs no GPU.
  entry: cudagen verify --hook
  language: python
  pass_filenames: false
  always_run: true
  require_serial: true
