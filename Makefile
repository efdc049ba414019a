PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
OLDEST_CUDA := .venv/cuda-12.0
FRAMEWORKS := .venv/frameworks
INSTALLING := tests/end_to_end/test_installing.py

.PHONY: generate test test-installing test-frameworks test-oldest-cuda lint

generate: $(INSTALLED)
	$(BIN)/python -m cudagen kernels/ -o generated/

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --dist loadfile --ignore $(INSTALLING)

test-installing: $(INSTALLED)
	$(BIN)/python -m pytest -n auto $(INSTALLING)

test-frameworks: $(FRAMEWORKS)/installed
	$(FRAMEWORKS)/bin/python -m pytest -n auto tests/runtime/frameworks

# Without the slow tests that no toolkit has a say in.
test-oldest-cuda: $(INSTALLED) $(OLDEST_CUDA)/bin/nvcc
	CUDAGEN_TEST_TOOLKIT=$(OLDEST_CUDA) $(BIN)/python -m pytest -n auto tests/generator \
		--dist loadfile -m 'not naga' -k 'not (random_edits or bad_input or rendering)'

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/black --check .
	$(BIN)/mypy --strict
	$(BIN)/python -m cudagen --check

# Installing also builds the launch extension, in place.
$(INSTALLED): pyproject.toml $(wildcard cudagen/runtime/cuda/fast/*.c cudagen/runtime/cuda/fast/c/*.h)
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[cu13,dev]'
	touch $@

# PyPI's torch brings gigabytes of CUDA; conda-forge has a build for the CPU.
# The fake driver is that of CUDA 13.0, and loads no later PTX.
$(FRAMEWORKS)/installed: $(INSTALLED)
	test -d $(FRAMEWORKS) || micromamba create --quiet --yes \
		--prefix "$(CURDIR)/$(FRAMEWORKS)" -c conda-forge python=3.12 pip pytorch-cpu
	$(FRAMEWORKS)/bin/python -m pip install --quiet --editable '.[cu13]' \
		'cuda-toolkit==13.0.*' hypothesis jax pyelftools pytest pytest-xdist
	touch $@

# CUDA 12's wheels have no nvcc.
$(OLDEST_CUDA)/bin/nvcc: | $(INSTALLED)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(OLDEST_CUDA)" -c conda-forge \
		cuda-version=12.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-static cuda-nvrtc \
		libnvjitlink=12.0
