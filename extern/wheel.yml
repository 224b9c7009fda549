# An old compiler and glibc, which let the wheel run on old systems. Also Level Zero's loader,
# for the tests of the wheel, and the workflow's linter.
name: tiny-dpcpp-nn-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-64=12.4
  - sysroot_linux-64=2.28
  - level-zero=1.24.3
  - actionlint=1.7.12
