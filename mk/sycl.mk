# The SYCL toolchain. The build finds it in .toolchain by itself, so no variable has to be set.

.PHONY: sycl-toolchain

TOOLCHAIN := $(CURDIR)/.toolchain
DPCPP := $(TOOLCHAIN)/dpcpp
CONDA := $(firstword $(foreach name,micromamba mamba conda,$(shell command -v $(name))))
SYCL_ENV :=

# $(call conda_create,PREFIX,FILE)
conda_create = $(if $(CONDA),,$(error Install micromamba or conda first))rm -rf $(1) && \
  $(CONDA) env create --quiet --yes --prefix $(1) --file $(2)

ifneq ($(shell uname -sm),Linux x86_64)
sycl-toolchain:
	@echo "No SYCL back end: its compiler runs on x86-64 Linux only."
else ifneq ($(TDNN_DPCPP)$(shell command -v icpx),)
sycl-toolchain:
else ifeq ($(CONDA),)
sycl-toolchain:
	@echo "No SYCL back end: install micromamba or conda, which fetch its compiler, or put icpx on PATH."
else
sycl-toolchain: $(DPCPP)/ready
endif

# The CPU device needs TBB. conda-forge's needs a newer libstdc++ than the one that Python may have
# loaded from the system, so PyPI's replaces it.
$(DPCPP)/ready: extern/dpcpp.yml | venv
	@echo "Installing DPC++ in $(DPCPP) (3 GB)."
	$(call conda_create,$(DPCPP),$<)
	$(PIP) install --quiet --no-deps --ignore-installed --prefix $(DPCPP) tbb==2022.3.0
	@touch $@

# ---- Intel's GPU compiler and driver, which run with no GPU. Delete the folder to get newer ones.

.PHONY: arc-report test-intel-driver

export TDNN_INTEL_GPU ?= $(TOOLCHAIN)/intel-gpu

$(TDNN_INTEL_GPU)/versions:
	mk/intel_gpu.sh $(@D)

# What the compiler makes of the kernels. ARGS=--help explains the columns.
arc-report: install-all $(VENV)/extra-test $(TDNN_INTEL_GPU)/versions
	$(PY) tools/arc_report.py $(ARGS)

I915_MOCK := build/i915/mock.so
ON_INTEL_DRIVER = TDNN_I915_MOCK=$(abspath $(I915_MOCK))

$(I915_MOCK): $(wildcard tests/backends/i915/*.cpp tests/backends/i915/*.h) $(TDNN_INTEL_GPU)/versions
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -Wall -shared -fPIC -isystem $(TDNN_INTEL_GPU)/usr/include \
	  $(filter %.cpp,$^) -o $@

test-intel-driver: install-all $(VENV)/extra-test $(I915_MOCK)
	$(ON_INTEL_DRIVER) $(PY) -m pytest tests/backends/test_intel_driver.py $(ARGS)
