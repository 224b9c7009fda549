# Each target sets up what it needs in .venv. Sources that changed are rebuilt, and no others.
#
#   make demo       fit a photograph on the best device present
#   make test       run the tests on every back end present
#   make test-full  the same, with the slow sweeps in full
#   make lint       ruff, clang-format, mypy and import-linter
#   make format     rewrite the code as the linters want it
#   make stubs      write _native.pyi again, after a change to the bindings
#   make clean      remove the builds and .venv
#
#   PYTHON=...      the interpreter, whose torch is kept if it has one
#   TORCH=...       pip's arguments for installing torch, if it has none
#   SYCL=ON|OFF     require the SYCL back end, or do without it
#   ARGS=...        more arguments for fit-image or pytest

PYTHON ?= python3
SYCL ?= AUTO
VENV := .venv
BUILD := build/make
PY := $(VENV)/bin/python
PIP := $(PY) -m pip --disable-pip-version-check

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.PHONY: help demo test test-full lint format stubs clean venv install install-all FORCE

include $(wildcard mk/*.mk)

help:
	@sed -n '/^$$/q; s/^# \{0,1\}//p' Makefile

demo: venv
	@if $(PY) mk/environment.py is-xpu; then $(MAKE) --no-print-directory install-all; \
	else $(MAKE) --no-print-directory install SYCL=OFF; fi
	$(VENV)/bin/tiny-dpcpp-nn fit-image $(ARGS)

test: install-all $(VENV)/extra-test $(addprefix $(VENV)/extra-,plot digits openvino)
	$(PY) -m cmake --build $(BUILD) --target benchmarks
	TDNN_BENCHMARKS=$(BUILD)/benchmarks $(PY) -m pytest $(ARGS)

test-full: override ARGS += --full
test-full: test

CXX_FILES = $(shell find $(wildcard benchmarks dpcpp_bindings examples include source tests tools) \
                         -name '*.h' -o -name '*.cpp' -o -name '*.cu')

lint: $(VENV)/extra-lint
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	@$(VENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(PY) -m mypy
	PYTHONPATH=python $(VENV)/bin/lint-imports --no-cache --no-logo

format: $(VENV)/extra-lint
	$(PY) -m ruff check --fix-only .
	$(PY) -m ruff format .
	@$(VENV)/bin/clang-format -i $(CXX_FILES)

STUB := python/tiny_dpcpp_nn/_native.pyi

stubs: install $(VENV)/extra-lint
	$(PY) -m pybind11_stubgen --exit-code --output-dir python tiny_dpcpp_nn._native
	sed -i -E 's/typing.SupportsInt( . typing.SupportsIndex)?/int/g' $(STUB)
	sed -i -E 's/typing.SupportsFloat( . typing.SupportsIndex)?/float/g' $(STUB)
	$(PY) -m ruff check --quiet --fix-only --unsafe-fixes $(STUB)
	$(PY) -m ruff format --quiet $(STUB)

clean:
	rm -rf build dist $(VENV)

# ---- The environment

venv: $(VENV)/ready

$(VENV)/ready: pyproject.toml mk/environment.py
	$(PYTHON) mk/environment.py create $(VENV) $(TORCH)
	@touch $@

$(VENV)/extra-%: $(VENV)/ready
	$(PY) mk/environment.py add $*
	@touch $@

# ---- The package

install: $(VENV)/installed

# With the SYCL back end, where its toolchain can be had.
install-all: venv $(if $(filter OFF,$(SYCL)),,sycl-toolchain)
	@$(MAKE) --no-print-directory install

SOURCES := CMakeLists.txt $(shell find $(wildcard cmake dpcpp_bindings extern include python source) \
                                       -type f -not -path '*/__pycache__/*')

# Rewritten only when a setting changes, or a source comes or goes.
$(BUILD)/inputs: FORCE
	@mkdir -p $(BUILD)
	@inputs=$$(echo $(SYCL) $(CMAKE_ARGS) $(sort $(SOURCES)) \
	  $(wildcard $(DPCPP)/ready) $(TDNN_DPCPP) "$$(command -v icpx)"); \
	  echo "$$inputs" | cmp -s - $@ || echo "$$inputs" > $@

$(VENV)/installed: $(VENV)/ready $(BUILD)/inputs $(SOURCES)
	@echo "Building tiny_dpcpp_nn (SYCL=$(SYCL)). The first build takes a few minutes."
	@CMAKE_ARGS="-DTDNN_SYCL=$(SYCL) -DTDNN_DRY_RUNS=ON $(CMAKE_ARGS)" SKBUILD_BUILD_DIR=$(BUILD) \
	  $(PIP) install --verbose --no-build-isolation --no-deps . > $(VENV)/build.log 2>&1 \
	  || { cat $(VENV)/build.log; exit 1; }
	@grep 'SYCL back end' $(VENV)/build.log || true
	@touch $@
