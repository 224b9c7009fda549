# An old compiler and glibc, which let the wheel run on old systems. Also the workflow's linter.
name: tiny-dpcpp-nn-wheel
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_linux-64=12.4
  - sysroot_linux-64=2.28
  - actionlint=1.7.12
