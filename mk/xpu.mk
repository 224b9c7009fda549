# The Python code for device xpu, on a stand-in for an Arc A: see tests/xpu/stand_in.

.PHONY: test-xpu

STAND_IN := build/stand-in-xpu/device.so
ON_STAND_IN = TDNN_STAND_IN_XPU=$(abspath $(STAND_IN)) TINY_DPCPP_NN_REQUIRE=sycl \
  PYTHONPATH=$(abspath tests/xpu/stand_in)$${PYTHONPATH:+:$$PYTHONPATH}

$(STAND_IN): tests/xpu/stand_in/device.cpp $(VENV)/ready
	@mkdir -p $(@D)
	torch=$$($(PY) -c 'import torch; print(torch.__path__[0])') && \
	  $(CXX) -std=c++20 -shared -fPIC -isystem $$torch/include $< -o $@ \
	    -L$$torch/lib -Wl,-rpath,$$torch/lib -ltorch_cpu -lc10

test-xpu: install-all $(VENV)/extra-test $(STAND_IN)
	$(ON_STAND_IN) $(PY) -m pytest tests/xpu tests/training/test_grad_scaler.py tests/compat/test_run.py $(ARGS)
