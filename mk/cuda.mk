# compute-sanitizer on an NVIDIA GPU: as it runs by default, without the instructions that need
# sm_90, and under Intel's policy.

.PHONY: test-cuda-sanitize

# initcheck must also see the kernels of torch, which write the inputs. Each tensor gets an
# allocation of its own, with which no graph can be captured.
UNCAPTURED := cuda and not (compiled or graph or replay or overhead)
test-cuda-sanitize: install $(VENV)/extra-test
	for setting in PORTABLE=0 PORTABLE=1 POLICY=intel; do \
	  for tool in 'memcheck --kernel-name kns=tdnn' 'racecheck --kernel-name kns=tdnn' initcheck; do \
	    env TINY_DPCPP_NN_$$setting TINY_DPCPP_NN_REQUIRE=cuda PYTORCH_NO_CUDA_MEMORY_CACHING=1 \
	      compute-sanitizer --error-exitcode 1 --tool $$tool \
	      $(PY) -m pytest -k '$(UNCAPTURED)' tests/kernels/test_fuzz.py tests/kernels/test_large.py \
	        tests/kernels/test_plans.py tests/backends/test_operations.py tests/rays $(ARGS) || exit 1; \
	  done; \
	done

# As a T4: compiled to its PTX, and planned with its limits. With an NVRTC of CUDA 12, also try
# OLDER_CARDS="60 70".
OLDER_CARDS ?= 75
.PHONY: test-cuda-older
test-cuda-older: install $(VENV)/extra-test
	for architecture in $(OLDER_CARDS); do \
	  TINY_DPCPP_NN_ARCH=$$architecture TINY_DPCPP_NN_REQUIRE=cuda \
	    $(PY) -m pytest -k cuda tests/test_recorded.py $(ARGS) || exit 1; \
	done
