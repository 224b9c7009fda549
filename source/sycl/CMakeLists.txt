set(TDNN_SYCL AUTO CACHE STRING "Build the SYCL kernels: ON, OFF, or AUTO for when icpx is found")
set(TDNN_SYCL_ONLY "" CACHE STRING "Build only the kernels whose type matches this expression")
set(TDNN_SYCL_RUNTIMES "" CACHE STRING
    "Prefixes with PyPI's intel-sycl-rt, to build launchers for in place of the local runtimes")
set(TDNN_SYCL_KERNELS "" CACHE PATH "Take the kernels from this folder of an earlier build")
set(TDNN_SYCL_LAUNCHERS "" CACHE PATH "For Windows: a folder of launchers that MSVC has built")

target_sources(tiny_dpcpp_nn PRIVATE backend.cpp device.cpp device_info.cpp module.cpp session.cpp)

if(TDNN_SYCL)
  find_program(TDNN_ICPX icpx HINTS ENV TDNN_DPCPP "${PROJECT_SOURCE_DIR}/.toolchain/dpcpp"
               PATH_SUFFIXES bin)
endif()

# Installs kernels or a launcher, for C++ programs and in the Python package.
function(tdnn_sycl_install)
  install(${ARGN} DESTINATION ${installed} ${TDNN_DEVELOPMENT})
  if(TDNN_PYTHON)
    install(${ARGN} DESTINATION tiny_dpcpp_nn/_sycl)
  endif()
endfunction()

set(default_launcher "")
if(TDNN_SYCL AND (TDNN_ICPX OR (TDNN_SYCL_KERNELS AND (TDNN_SYCL_RUNTIMES OR WIN32))))
  if(TDNN_SYCL_KERNELS)
    message(STATUS "SYCL back end: with the kernels in ${TDNN_SYCL_KERNELS}")
  else()
    message(STATUS "SYCL back end: built with ${TDNN_ICPX}")
  endif()
  set(output "${PROJECT_BINARY_DIR}/sycl")
  set(installed ${CMAKE_INSTALL_LIBDIR}/tiny_dpcpp_nn)
  file(MAKE_DIRECTORY "${output}")
  add_custom_target(tdnn_sycl ALL)
  include(kernels.cmake)
  if(NOT WIN32)
    include(launchers.cmake)
    get_filename_component(name "${default_launcher}" NAME)
    target_compile_definitions(tiny_dpcpp_nn INTERFACE
      "$<INSTALL_INTERFACE:TDNN_SYCL_LAUNCHER=\"$<INSTALL_PREFIX>/${installed}/${name}\">")
  elseif(TDNN_SYCL_LAUNCHERS)
    tdnn_sycl_install(DIRECTORY "${TDNN_SYCL_LAUNCHERS}/")
  endif()
elseif(TDNN_SYCL STREQUAL AUTO)
  message(WARNING "The SYCL back end, for Intel GPUs, is NOT built: icpx was not found. "
                  "See docs/install.md.")
elseif(TDNN_SYCL)
  message(FATAL_ERROR "TDNN_SYCL is ${TDNN_SYCL}, but icpx was not found. Run `make sycl-toolchain`.")
endif()

# A Python package names its launcher itself, and outlives the build folder.
if(SKBUILD)
  set(default_launcher "")
endif()
set_source_files_properties(session.cpp TARGET_DIRECTORY tiny_dpcpp_nn PROPERTIES
                            COMPILE_DEFINITIONS "TDNN_DEFAULT_LAUNCHER=\"${default_launcher}\"")
