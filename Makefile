PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
OLDEST_CUDA := .venv/cuda-12.0
FRAMEWORKS := .venv/frameworks
FREE_THREADED := .venv/free-threaded
SANITIZED := .venv/sanitized
WINDOWS := .venv/windows
WITH_WINE := tests/windows/with_wine.sh $(WINDOWS)
MINGW := x86_64-w64-mingw32-gcc
NATIVE := cudagen/runtime/native
SANITIZED_TESTS := tests/runtime/native tests/runtime/contracts/test_calling.py
INSTALLING := tests/end_to_end/test_installing.py

.PHONY: generate test test-installing test-frameworks test-oldest-cuda lint
.PHONY: test-sanitized test-free-threaded test-windows test-windows-quick
.PHONY: docs test-quick verify

generate: $(INSTALLED)
	$(BIN)/python -m cudagen kernels/ -o generated/

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --dist loadfile --ignore $(INSTALLING)

# The tests that cover the most for the fewest compiles: about two minutes of CPU time.
QUICK := tests/test_layout.py tests/cli/test_commands.py tests/generator/contracts \
	tests/generator/cuda/test_reflection.py \
	$(addprefix tests/runtime/,arrays contracts dispatch native types)
test-quick: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --dist loadfile -m 'not gpu' -k 'not random' $(QUICK)

test-installing: $(INSTALLED)
	$(BIN)/python -m pytest -n auto $(INSTALLING)

# The tests that need torch or JAX. With no GPU, their kernels run in the emulator.
test-frameworks: $(FRAMEWORKS)/installed
	$(FRAMEWORKS)/bin/python -m pytest -n auto tests/runtime/frameworks \
		tests/end_to_end/test_examples.py::test_the_layer_learns_in_the_emulator \
		tests/end_to_end/test_attention.py \
		tests/kernels --ignore tests/kernels/test_contents.py
	CUDAGEN_PURE_PYTHON=1 $(FRAMEWORKS)/bin/python -m pytest -n auto -m plans \
		tests/runtime/frameworks

# Without the slow tests that no toolkit has a say in.
test-oldest-cuda: $(INSTALLED) $(OLDEST_CUDA)/bin/nvcc
	CUDAGEN_TEST_TOOLKIT=$(OLDEST_CUDA) $(BIN)/python -m pytest -n auto --dist loadfile \
		tests/generator tests/emulator/test_programs.py tests/emulator/test_cases.py \
		-m 'not naga' -k 'not (random_edits or bad_input or function_stubs or test_standalone)'

# The extension's tests, under AddressSanitizer and UBSan. They run in a copy of the tree,
# so the usual build stays in place. Python itself leaks at exit, so leaks are not sought.
test-sanitized: $(INSTALLED)
	rm -rf $(SANITIZED) && mkdir $(SANITIZED)
	cp -Rp cudagen generated templates tests pyproject.toml $(SANITIZED)
	rm -f $(SANITIZED)/$(NATIVE)/*.so
	gcc -shared -fPIC -g -O1 -fsanitize=address,undefined -fno-sanitize-recover=all \
		-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
		$(NATIVE)/_native.c -o $(SANITIZED)/$(NATIVE)/_native.so
	cd $(SANITIZED) && ASAN_OPTIONS=detect_leaks=0:malloc_context_size=2 PYTHONMALLOC=malloc \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		"$(CURDIR)/$(BIN)/python" -m tests.runtime.native.sanitized $(SANITIZED_TESTS)

test-free-threaded: $(FREE_THREADED)/installed
	$(FREE_THREADED)/bin/python -m pytest tests/runtime/test_free_threaded.py

test-windows: WINDOWS_TESTS = tests
test-windows-quick: WINDOWS_TESTS = tests/windows tests/runtime/native tests/runtime/backends/cuda
test-windows test-windows-quick: $(NATIVE)/_native.pyd
	$(WITH_WINE) $(BIN)/python -m pytest -n auto tests/windows
	$(WITH_WINE) wine $(WINDOWS)/python/python.exe -m pytest -n $$(nproc) -rfE \
		-p no:cacheprovider --dist loadfile $(WINDOWS_TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/black --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)/*.[ch]
	$(BIN)/mypy --strict
	$(BIN)/python -m cudagen --check

# The library, and the one example that is too slow for `make test`. Its two gradient kernels
# would double the time, so they run only as steps, on short sequences. `make test-frameworks`
# emulates them on several tiles.
verify: $(INSTALLED)
	$(BIN)/python -m cudagen verify
	$(BIN)/python -m cudagen examples/attention/attention.cu -o build/attention --arch 80
	$(BIN)/python -m cudagen verify build/attention --skip '*_gradient*'

docs: $(INSTALLED)
	$(BIN)/python -m mkdocs build

# Installing also builds the launch extension, in place.
$(INSTALLED): pyproject.toml $(wildcard $(NATIVE)/*.[ch])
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

$(FREE_THREADED)/installed: $(INSTALLED)
	test -d $(FREE_THREADED) || micromamba create --quiet --yes \
		--prefix "$(CURDIR)/$(FREE_THREADED)" -c conda-forge python-freethreading=3.14
	$(BIN)/uv pip install --quiet --python $(FREE_THREADED)/bin/python --reinstall-package \
		cudagen --editable . hypothesis ml-dtypes numpy pyelftools pytest
	touch $@

# CUDA 12's wheels have no nvcc.
$(OLDEST_CUDA)/bin/nvcc: | $(INSTALLED)
	micromamba create --quiet --yes --prefix "$(CURDIR)/$(OLDEST_CUDA)" -c conda-forge \
		cuda-version=12.0 cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-static cuda-nvrtc \
		libnvjitlink=12.0

# Python 3.11, as later ones ask Windows for its version in a way that ends Wine 8.
# Unlike pip, uv picks dependencies for the system that it is told.
$(WINDOWS)/installed: $(INSTALLED)
	{ command -v wine && command -v $(MINGW); } >/dev/null || { apt-get update -qq && \
		apt-get install -qq --yes --no-install-recommends \
			wine wine64 wine64-preloader gcc-mingw-w64-x86-64-win32; } >/dev/null
	test -f $(WINDOWS)/python/python.exe || { rm -rf $(WINDOWS)/python && \
		micromamba create --quiet --yes --prefix "$(CURDIR)/$(WINDOWS)/python" \
			--platform win-64 -c conda-forge python=3.11; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --python-version 3.11 \
		--python-platform x86_64-pc-windows-msvc --only-binary :all: \
		--target $(WINDOWS)/python/Lib/site-packages -r pyproject.toml --extra cu13 \
		'black>=26.1,<27' 'cuda-toolkit==13.0.*' 'nvidia-nvjitlink==13.0.*' distlib \
		hatchling hypothesis ipython ml-dtypes numpy psutil pyelftools pyinstaller \
		pytest pytest-xdist
	echo 'Z:$(CURDIR)' > $(WINDOWS)/python/Lib/site-packages/cudagen.pth
	touch $@

$(NATIVE)/_native.pyd: $(WINDOWS)/installed
	$(MINGW) -shared -O2 -std=c11 -Wall -Werror -DMS_WIN64 -I$(WINDOWS)/python/include \
		$(NATIVE)/_native.c $(WINDOWS)/python/python311.dll -o $@
