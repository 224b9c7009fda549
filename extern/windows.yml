# A GCC that builds for Windows, against the C runtime that Python and torch use there.
name: tiny-dpcpp-nn-windows
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_impl_win-64=15.2
