# The compiler of the SYCL kernels, with its runtime and an OpenCL CPU device. `make sycl-toolchain`
# installs it in .toolchain/dpcpp, where the build finds it.
name: tiny-dpcpp-nn-dpcpp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - dpcpp_impl_linux-64=2025.3.2
  - sysroot_linux-64=2.28
