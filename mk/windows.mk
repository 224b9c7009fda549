# The wheel for Windows, which is built and tested on Linux.
#
#   LAUNCHERS=...  a folder of SYCL launchers that MSVC has built; Intel GPUs need them

.PHONY: wheel-windows test-windows check-windows-launcher

export TDNN_WINDOWS ?= $(TOOLCHAIN)/windows
WINDOWS_PYTHON := $(TDNN_WINDOWS)/python
WINDOWS_DIST := build/windows/dist
# The wheel is for the version of Python that builds it, such as 3.11.
PYTHON_DIGITS = $(subst .,,$(PYTHON_VERSION))
PIP_FOR_WINDOWS = $(PIP) install --quiet --no-compile --platform win_amd64 --only-binary=:all:

$(TDNN_WINDOWS)/compiler/ready: extern/windows.yml
	$(call conda_create,$(@D),$<)
	@touch $@

$(WINDOWS_PYTHON)/ready: | venv
	$(if $(filter %mamba,$(CONDA)),,$(error Install micromamba first))rm -rf $(@D)
	$(CONDA) create --quiet --yes --prefix $(@D) --platform win-64 --override-channels \
	  --channel conda-forge python=$(PYTHON_VERSION)
	rm -rf $(@D)/lib  # which wine would confuse with Lib
	@touch $@

# It takes the SPIR-V that `make test` tests.
wheel-windows: install-all $(VENV)/extra-wheel $(TDNN_WINDOWS)/compiler/ready $(WINDOWS_PYTHON)/ready
	rm -rf $(WINDOWS_DIST)
	PATH=$(abspath $(VENV))/bin:$$PATH $(PY) -m build --no-isolation --wheel \
	  --outdir $(WINDOWS_DIST) -C build-dir=build/windows/cmake -C cmake.python-hints=false \
	  -C wheel.tags=cp$(PYTHON_DIGITS)-cp$(PYTHON_DIGITS)-win_amd64 \
	  -C cmake.toolchain-file=$(abspath mk/windows.cmake) \
	  -C cmake.define.Python_INCLUDE_DIR=$(WINDOWS_PYTHON)/include \
	  -C cmake.define.Python_LIBRARY=$(WINDOWS_PYTHON)/libs/python$(PYTHON_DIGITS).lib \
	  -C cmake.define.TDNN_SYCL=ON -C cmake.define.TDNN_SYCL_KERNELS=$(abspath $(BUILD))/sycl \
	  -C cmake.define.TDNN_SYCL_LAUNCHERS=$(abspath $(LAUNCHERS)) \
	  > build/wheel-windows.log 2>&1 || { cat build/wheel-windows.log; exit 1; }
	mkdir -p dist && cp $(WINDOWS_DIST)/*.whl dist

# pip would follow Linux's lists of dependencies: all of CUDA for torch, and no colorama.
$(WINDOWS_PYTHON)/has-packages: $(WINDOWS_PYTHON)/ready mk/windows.mk
	$(PIP_FOR_WINDOWS) --upgrade --target $(@D)/Lib/site-packages --no-deps \
	  torch==2.13.0 nvidia-cuda-nvrtc==13.0.88
	$(PIP_FOR_WINDOWS) --upgrade --target $(@D)/Lib/site-packages colorama filelock fsspec \
	  hypothesis jinja2 json-merge-patch json5 networkx numpy pillow pip psutil pytest sympy tqdm \
	  typing-extensions
	@touch $@

# ARGS names other tests.
test-windows: wheel-windows $(WINDOWS_PYTHON)/has-packages
	tools/on_wine.sh -m pip install --quiet --no-index --force-reinstall --no-deps $(WINDOWS_DIST)/*.whl
	tools/on_wine.sh -m pytest -p no:cacheprovider \
	  $(or $(ARGS),tests/backends/test_windows.py tests/test_recorded.py)

$(TDNN_WINDOWS)/sycl-%/ready: | venv
	$(PIP_FOR_WINDOWS) --upgrade --target $(@D) intel-sycl-rt==$*
	@touch $@

# GCC can compile the launcher against each runtime's headers for Windows, but cannot link it.
check-windows-launcher: $(TDNN_WINDOWS)/compiler/ready \
                        $(SYCL_RUNTIMES:%=$(TDNN_WINDOWS)/sycl-%/ready)
	for release in $(SYCL_RUNTIMES); do \
	  prefix=$(TDNN_WINDOWS)/sycl-$$release; \
	  $(TDNN_WINDOWS)/compiler/bin/x86_64-w64-mingw32-g++ -std=c++17 -fsyntax-only -Wall -Wextra \
	    -DNOMINMAX -DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING -isystem $$prefix/include \
	    -isystem $$prefix/Library/include -isystem $$prefix/Library/include/sycl \
	    source/sycl/launcher/launcher.cpp || exit 1; \
	done
