#   make test-package  installs the C++ library, and builds and runs examples/cpp against that

.PHONY: test-package

# It reuses the Python package's build. The prefix moves and must not name this tree, so the
# program can depend on neither the build folder nor the place where it was installed.
test-package: install-all
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PY) -m cmake --install $(BUILD) --component Development --prefix "$$work/first" > /dev/null; \
	mv "$$work/first" "$$work/prefix"; cp -r examples/cpp "$$work/program"; \
	if grep -r --include='*.cmake' -F "$(CURDIR)" "$$work/prefix"; then exit 1; fi; \
	$(PY) -m cmake -S "$$work/program" -B "$$work/build" -DCMAKE_PREFIX_PATH="$$work/prefix"; \
	$(PY) -m cmake --build "$$work/build"; \
	"$$work/build/train" cpu; \
	if [ -d $(BUILD)/sycl ] && [ $(SYCL) != OFF ]; then "$$work/build/train" sycl-cpu; fi
