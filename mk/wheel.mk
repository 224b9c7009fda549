# The wheel, for the Python of $(VENV), and the checks of an installed package.

.PHONY: wheel test-wheel test-install lint-workflows

# The oldest release of each ABI that torch's xpu builds use. A launcher serves the later ones too.
SYCL_RUNTIMES := 2025.1.1 2026.0.0
# The oldest with the libstdc++ that these sources need.
MANYLINUX := manylinux_2_34_x86_64

WHEEL_TOOLS := $(TOOLCHAIN)/wheel
RUNTIME_PREFIXES := $(SYCL_RUNTIMES:%=$(TOOLCHAIN)/sycl-%)
SPACE := $() $()

# conda-forge's GCC would write its own folder into every library's search path.
$(WHEEL_TOOLS)/ready: extern/wheel.yml
	$(call conda_create,$(@D),$<)
	sed -i 's|-rpath $(@D)/lib||' $(@D)/lib/gcc/*/*/specs
	@touch $@

$(TOOLCHAIN)/sycl-%/ready: | venv
	$(PIP) install --quiet --no-compile --ignore-installed --prefix $(@D) \
	  intel-sycl-rt==$* intel-opencl-rt==$*
	@touch $@

# It is built from the sdist, with the SPIR-V that `make test` tests. torch brings libgomp and
# libsycl: a second copy of either would be a second runtime.
wheel: $(WHEEL_TOOLS)/ready $(RUNTIME_PREFIXES:=/ready) $(VENV)/extra-wheel
	@$(MAKE) --no-print-directory install-all SYCL=ON
	rm -rf build/wheel dist
	CXX=$(WHEEL_TOOLS)/bin/x86_64-conda-linux-gnu-g++ PATH=$(abspath $(VENV))/bin:$$PATH \
	  $(PY) -m build --no-isolation --outdir build/wheel -C cmake.define.CMAKE_SKIP_RPATH=ON \
	  -C cmake.define.TDNN_SYCL=ON -C cmake.define.TDNN_SYCL_KERNELS=$(abspath $(BUILD))/sycl \
	  -C 'cmake.define.TDNN_SYCL_RUNTIMES=$(subst $(SPACE),;,$(RUNTIME_PREFIXES))' \
	  > build/wheel.log 2>&1 || { cat build/wheel.log; exit 1; }
	PATH=$(abspath $(VENV))/bin:$$PATH $(PY) -m auditwheel repair --plat $(MANYLINUX) --only-plat \
	  --exclude libgomp.so.1 --exclude 'libsycl.so.*' --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

CHECK_INSTALL = CONDA=$(CONDA) PYTHON=$(abspath $(PY)) $(ON_INTEL_DRIVER) tools/check_install.sh

# The oldest and the newest torch to test with. For Python 3.14, conda-forge has only the one.
PYTHON_VERSION = $(shell $(PY) -c 'import sysconfig; print(sysconfig.get_python_version())')
TORCHES = $(if $(filter 3.14,$(PYTHON_VERSION)),2.10.0 2.10.0,2.8.0 2.13.0)

test-wheel: wheel $(I915_MOCK)
	$(CHECK_INSTALL) $(word 1,$(TORCHES)) $(word 1,$(RUNTIME_PREFIXES)) dist/*.whl
	$(CHECK_INSTALL) $(word 2,$(TORCHES)) $(word 2,$(RUNTIME_PREFIXES)) dist/*.whl

# Each builds from scratch. The clone has only what is committed.
test-install: wheel $(I915_MOCK)
	TDNN_DPCPP=$${TDNN_DPCPP:-$(DPCPP)} $(CHECK_INSTALL) $(word 1,$(TORCHES)) '' dist/*.tar.gz
	TDNN_DPCPP=$${TDNN_DPCPP:-$(DPCPP)} $(CHECK_INSTALL) $(word 2,$(TORCHES)) '' git+file://$(CURDIR)

lint-workflows: $(WHEEL_TOOLS)/ready
	$(WHEEL_TOOLS)/bin/actionlint .github/workflows/*.yml
