# Optional: trains an unmodified nerfstudio on this package, on the CPU and on the stand-in xpu. Its
# packages go into a folder of their own, so that they change no version in .venv.

NERFSTUDIO := build/nerfstudio
WITH_NERFSTUDIO = export PATH=$(abspath $(NERFSTUDIO))/bin:$$PATH \
  PYTHONPATH=$(abspath $(NERFSTUDIO))$${PYTHONPATH:+:$$PYTHONPATH};

.PHONY: test-nerfstudio
test-nerfstudio: install-all $(VENV)/extra-test $(NERFSTUDIO)/ready build/stand-in-xpu/device.so
	$(WITH_NERFSTUDIO) $(PY) -m pytest -rP tests/compat/clients/nerfstudio_*.py $(ARGS)
	$(WITH_NERFSTUDIO) $(ON_STAND_IN) $(PY) -m pytest -rP $(ARGS) \
	  tests/compat/clients/nerfstudio_training.py tests/compat/clients/nerfstudio_method.py

# Only what its commands import; they also need Debian's ffmpeg, libgl1 and libusb-1.0-0.
# Those that would bring a torch come with no dependencies. A newer
# torchvision does not import beside a torch that it was not built for, and this one only warns.
$(NERFSTUDIO)/ready: mk/nerfstudio.mk | $(VENV)/ready
	rm -rf $(NERFSTUDIO)
	$(PIP) install --quiet --target $(NERFSTUDIO) --no-deps nerfstudio==1.1.5 nerfacc==0.5.2 \
	  gsplat==1.4.0 pytorch-msssim torchmetrics torchvision==0.15.2
	$(PIP) install --quiet --target $(NERFSTUDIO) appdirs fpsample jaxtyping lightning-utilities \
	  mediapy msgpack-numpy opencv-python-headless==4.10.0.84 pathos plotly pyquaternion pyyaml \
	  rawpy requests rich splines==0.3.0 tensorboard tensorly tyro viser==0.2.7 \
	  open3d-cpu pymeshlab xatlas
	@touch $@
