# Each target does its own set-up: system packages, .venv and the build. CONTRIBUTING.md lists them.

PYTHON ?= python3
JOBS ?= $(shell nproc)
export HEADRACE_BENCH_DIR ?= $(CURDIR)/build/bench

BIN := .venv/bin
BUILD := build/make
STAMPS := .venv/stamps
PEERS := $(HEADRACE_BENCH_DIR)/peers/installed
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# Guard pages give each buffer memory of its own, so these run a second time, in the planned arena.
ARENA_TESTS := $(wildcard $(addprefix tests/python/test_,ops_*.py loop_plans.py complex.py attention.py models.py control_flow.py \
                 simulations.py shortcuts.py found_*.py open_*.py))
ONE_OF_EACH_FAMILY := distilbert or gpt2 or MobileNetV2 or raw_input
# Folders are listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt $(shell find c cli cmake include src python/bindings python/CMakeLists.txt) \
           python/headrace/_keras/export.py
CXX_FILES = $(shell find bench c cli examples fuzz include python src tests tools -regex '.*\.\(c\|cpp\|h\)')

export PATH := $(CURDIR)/$(BIN):$(PATH)
# pip would otherwise choose the compiler that built Python.
export CXX := $(if $(filter default,$(origin CXX)),clang++-19,$(CXX))
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export CTEST_PARALLEL_LEVEL := $(JOBS)

.PHONY: build demo test test-cpp test-models test-text test-wheel test-programs test-pipelines test-emulated test-arm test-all asan tsan tsan-quick gcc fuzz lint \
        format bench bench-ops bench-streams bench-generation bench-serving bench-text bench-c bench-kernels chart wheel packages clean
.NOTPARALLEL:
# Make would otherwise try to build a folder of SOURCES from a newer .cpp file of the same name.
.SUFFIXES:

build: $(STAMPS)/headrace

packages:
	@tools/setup.sh

$(BIN)/python: | packages
	$(PYTHON) -m venv .venv

$(STAMPS)/dev: pyproject.toml | $(BIN)/python
	@echo "Installing Python packages in .venv"
	$(PIP) 'pip>=25.1'
	$(PIP) --group dev
	$(PIP) --group legacy-keras --group serving-clients --no-deps
	@mkdir -p $(@D) && touch $@

$(STAMPS)/group-%: $(STAMPS)/dev
	$(PIP) --group $*
	@touch $@

# An editable install: Python files are used where they lie. Its build tree serves the C++ tests too.
$(STAMPS)/headrace: $(STAMPS)/dev $(SOURCES)
	@touch $@.started
	$(BIN)/python -m pip install --verbose --disable-pip-version-check --no-build-isolation \
	  --no-deps --editable . -Cbuild-dir=$(BUILD) -Cbuild.targets='headrace_cli;_core' \
	  -Cinstall.strip=false -Ccmake.define.HEADRACE_TESTS=ON -Ccmake.define.HEADRACE_WERROR=ON
	@mv $@.started $@

demo: build
	$(BIN)/python bench/run.py bert asian_option mnist_mlp --engines tensorflow,headrace \
	  --rounds 3 --brief

test-cpp: build
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --no-tests=error

# Debian has no grpcurl. Without micromamba, the two tests that call it are skipped.
$(BIN)/grpcurl: | $(BIN)/python
	-micromamba create --quiet --yes --prefix $(CURDIR)/.venv/grpcurl --override-channels \
	  --channel conda-forge grpcurl && ln -sf ../grpcurl/bin/grpcurl $@

test: test-cpp $(BIN)/grpcurl
	$(PYTEST) -m 'not slow'
	HEADRACE_GUARD= $(PYTEST) -m 'not slow' $(ARENA_TESTS)

test-models: build
	$(BIN)/python -m pytest tests/python/test_real_models.py -k '$(ONE_OF_EACH_FAMILY)'
	HEADRACE_GUARD= $(BIN)/python -m pytest tests/python/test_real_models.py -k '$(ONE_OF_EACH_FAMILY)'

$(STAMPS)/text: $(STAMPS)/dev
	$(PIP) --group text --no-deps --no-compile --upgrade --target .venv/text
	@touch $@

test-text: build $(STAMPS)/text
	PYTHONPATH=$(CURDIR)/.venv/text $(BIN)/python -m pytest tests/python/test_text.py $(ARGS)

test-programs: build
	cd tests/python && python -m generator $(ARGS)

test-pipelines: build
	cd tests/python && python -m pipelines $(ARGS)

test-emulated: build
	tests/emulated/setup.sh build/emulated/bochs
	cmake --build $(BUILD) --target write_emulated_cases
	$(BIN)/python tests/emulated/run.py --writer $(BUILD)/tests/cpp/write_emulated_cases \
	  --bochs build/emulated/bochs --folder build/emulated $(ARGS)

test-arm: $(STAMPS)/dev
	tests/arm/setup.sh build/arm/sysroot
	cmake --preset arm
	cmake --build --preset arm
	$(BIN)/python tests/arm/run.py --build build/arm --corpus $(or $(HEADRACE_SHARED),../shared)/corpus $(ARGS)

build/essentia: | $(STAMPS)/dev
	$(PIP) --group essentia --no-deps --target $@

test-all: test $(STAMPS)/group-ray build/essentia
	$(PYTEST) -m slow
	HEADRACE_GUARD= $(PYTEST) -m slow $(ARENA_TESTS) tests/python/test_real_models.py
	HEADRACE_TEST_RESIZES=1 $(PYTEST) -m 'not slow' tests/python/test_ops_*.py
	$(MAKE) asan tsan gcc

asan tsan tsan-quick gcc: packages
	cmake --preset $@
	cmake --build --preset $@
	ctest --preset $@

fuzz: build
	fuzz/run $(ARGS)

lint: build
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/python tools/check_includes.py
	@clang-format-19 --dry-run --Werror $(CXX_FILES)
	cmake --build $(BUILD) --target library_headers test_headers
	@$(BIN)/python tools/tidy.py --build $(BUILD) --jobs $(JOBS) $(filter %.cpp,$(CXX_FILES))

format: $(STAMPS)/dev
	$(BIN)/ruff check --quiet --fix-only .
	$(BIN)/ruff format .
	@clang-format-19 -i $(CXX_FILES)

$(PEERS): pyproject.toml | $(STAMPS)/dev
	$(PIP) --group peers --no-deps --upgrade --target $(@D)
	@touch $@

$(HEADRACE_BENCH_DIR)/onednn:
	@command -v micromamba >/dev/null || { echo "oneDNN 3 comes from conda-forge: install micromamba"; exit 1; }
	micromamba create --quiet --yes --prefix $@ --override-channels --channel conda-forge 'onednn=3'

bench: build | $(PEERS)
	$(BIN)/python bench/run.py --json $(HEADRACE_BENCH_DIR)/$(or $(filter scaling,$(ARGS)),results).json $(ARGS)

bench-ops: build
	PYTHONPATH=bench $(BIN)/python -m op_race $(ARGS)

bench-streams: build | $(PEERS)
	$(BIN)/python bench/run_streams.py --json $(HEADRACE_BENCH_DIR)/streams.json $(ARGS)

bench-generation: build | $(PEERS)
	$(BIN)/python bench/run_generation.py --json $(HEADRACE_BENCH_DIR)/generation.json $(ARGS)

$(HEADRACE_BENCH_DIR)/serving-peer: | $(STAMPS)/dev
	$(PIP) --group serving-peer --target $@

bench-serving: build | $(PEERS) $(HEADRACE_BENCH_DIR)/serving-peer
	PYTHONPATH=bench $(BIN)/python -m server_race $(ARGS)

bench-text: build $(STAMPS)/text
	PYTHONPATH=$(CURDIR)/.venv/text $(BIN)/python bench/run_text.py $(ARGS)

bench-c: build
	$(BIN)/python bench/run_c_call.py $(ARGS)

bench-kernels: build | $(HEADRACE_BENCH_DIR)/onednn
	$(BIN)/python bench/run.py kernels --brief --seconds 0.2 $(ARGS)

chart: $(STAMPS)/group-chart
	$(BIN)/python bench/chart.py $(HEADRACE_BENCH_DIR)/results.json

wheel: $(STAMPS)/group-wheel
	$(BIN)/python -m build --no-isolation --sdist --outdir dist
	rm -rf build/unrepaired
	$(BIN)/python -m build --no-isolation --wheel --outdir build/unrepaired -Cbuild-dir=build/wheel
	$(BIN)/python tools/repair_wheel.py build/unrepaired/*.whl dist

# WHAT=git+file://$(CURDIR) tests an install from source instead.
test-wheel: build $(if $(WHAT),,wheel)
	HEADRACE_INSTALL=$(or $(WHAT),$$(ls -t dist/*.whl | head -1)) \
	  $(BIN)/python -m pytest tests/python/test_wheel.py

clean:
	rm -rf build dist $(STAMPS)/headrace
