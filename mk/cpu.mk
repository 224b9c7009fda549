# The C++ tests of the CPU back end. Each runs every instruction set that its processor has.
#
#   make test-cpu           on this machine, with the tests of very large sizes
#   make test-cpu-sanitize  under AddressSanitizer and UBSan
#   make test-cpu-emulated  under qemu-user: x86-64 without AVX, aarch64 and big-endian s390x

.PHONY: test-cpu test-cpu-sanitize test-cpu-emulated \
        test-cpu-x86_64 test-cpu-aarch64 test-cpu-s390x

CPU_BUILD := build/cpu-tests
CPU_SANITIZERS := -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
# The tests use more threads than most machines have cores.
CPU_TEST_ENV := OMP_WAIT_POLICY=passive

# $(call build_cpu_tests,NAME,CMAKE ARGUMENTS)
define build_cpu_tests
	@cmake -S tests/cpp -B $(CPU_BUILD)/$1 --log-level=WARNING -DCMAKE_TARGET_MESSAGES=OFF $2
	+@cmake --build $(CPU_BUILD)/$1 -- --no-print-directory
endef

CPU_HOST := $(shell uname -m)
cpu_compiler_for = -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CXX_COMPILER=$1-linux-gnu-g++
is_foreign = $(filter-out $(CPU_HOST),$1)

# $(call emulate,ARCHITECTURE)
emulate = $(CPU_TEST_ENV) qemu-$1 $(if $(call is_foreign,$1),-L /usr/$1-linux-gnu)

cpu-build-%: FORCE
	$(call build_cpu_tests,$*,-DCMAKE_BUILD_TYPE=Release \
	  $(if $(call is_foreign,$*),$(call cpu_compiler_for,$*)))

test-cpu: cpu-build-$(CPU_HOST)
	$(CPU_TEST_ENV) $(CPU_BUILD)/$(CPU_HOST)/test-cpu
	$(CPU_TEST_ENV) $(CPU_BUILD)/$(CPU_HOST)/test-cpu --large

test-cpu-sanitize:
	$(call build_cpu_tests,sanitize,-DCMAKE_CXX_FLAGS='-Og -g1 -fno-inline $(CPU_SANITIZERS)')
	tests/cpp/check_symbols.sh $(CPU_BUILD)/sanitize
	$(CPU_TEST_ENV) $(CPU_BUILD)/sanitize/test-cpu

test-cpu-emulated: test-cpu-x86_64 test-cpu-aarch64 test-cpu-s390x

# qemu64 is the first x86-64. The other model reports AVX2, but has no system support for it.
test-cpu-x86_64: cpu-build-x86_64
	$(call emulate,x86_64) -cpu qemu64 $(CPU_BUILD)/x86_64/test-cpu --best baseline
	$(call emulate,x86_64) -cpu max,-xsave $(CPU_BUILD)/x86_64/test-cpu --best baseline --only bad_calls

test-cpu-aarch64: cpu-build-aarch64
	$(call emulate,aarch64) -cpu cortex-a53 $(CPU_BUILD)/aarch64/test-cpu --best neon

test-cpu-s390x: cpu-build-s390x
	$(call emulate,s390x) $(CPU_BUILD)/s390x/test-cpu --best baseline
