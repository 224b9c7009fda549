# Optional: trains fields of an unmodified nerfstudio on this package. Its packages go into a folder
# of their own, so that they change no version in .venv.

NERFSTUDIO := build/nerfstudio

.PHONY: test-nerfstudio
test-nerfstudio: install $(VENV)/extra-test $(NERFSTUDIO)/ready
	PYTHONPATH=$(NERFSTUDIO) $(PY) -m pytest tests/clients/nerfstudio_fields.py $(ARGS)

$(NERFSTUDIO)/ready: | $(VENV)/ready
	rm -rf $(NERFSTUDIO)
	$(PIP) install --quiet --target $(NERFSTUDIO) jaxtyping rich tyro viser==0.2.7 tensorboard
	$(PIP) install --quiet --target $(NERFSTUDIO) --no-deps nerfstudio==1.1.5 nerfacc==0.5.2
	@touch $@
