PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: generate test lint

generate: $(INSTALLED)
	$(BIN)/python -m cudagen kernels/ -o generated/

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/black --check .
	$(BIN)/mypy --strict
	$(BIN)/python -m cudagen --check

# Installing also builds the launch extension, in place.
$(INSTALLED): pyproject.toml $(wildcard cudagen/runtime/_native*.[ch])
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[cu13,dev]'
	touch $@
