# The launcher by itself, for one SYCL runtime. Windows needs this, since only MSVC can link to
# the runtime there, and the rest of the package is built by GCC.
#
#   cmake -S source/sycl/launcher -B build/launcher -DTDNN_SYCL_RUNTIME=PREFIX
#   cmake --build build/launcher --config Release
#   cmake --install build/launcher --prefix FOLDER
#
# PREFIX is where pip put intel-sycl-rt. FOLDER is the package's _sycl.
cmake_minimum_required(VERSION 3.20)
project(tiny_dpcpp_nn_launcher LANGUAGES CXX)

include(launcher.cmake)
file(TO_CMAKE_PATH "${TDNN_SYCL_RUNTIME}" prefix)
tdnn_sycl_release("${prefix}" release)
if(NOT release)
  message(FATAL_ERROR "TDNN_SYCL_RUNTIME is '${prefix}', which has no intel-sycl-rt.")
endif()
tdnn_sycl_launcher("${prefix}" ${release})
install(TARGETS ${launcher} LIBRARY DESTINATION .)
