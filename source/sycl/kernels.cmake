# Compiles each kernel that kernels/*.cmake lists to a SPIR-V module of its own.

# Sums keep their order and NaNs survive. The ABI has both arguments even if one is unused.
set(device_flags
    -fsycl -fsycl-device-only -fsycl-device-obj=spirv -std=c++17 -O2 -fp-model=precise
    -fno-math-errno -fno-strict-aliasing -fno-sycl-dead-args-optimization
    -fno-sycl-instrument-device-code -Wall -Wno-pass-failed "-I${PROJECT_SOURCE_DIR}/include")

function(tdnn_sycl_module file header type)
  set(module "${output}/${file}")
  if(TDNN_SYCL_KERNELS)
    configure_file("${TDNN_SYCL_KERNELS}/${file}" "${module}" COPYONLY)
  else()
    set(source "${CMAKE_CURRENT_SOURCE_DIR}/entry_point.cpp")
    set(depfile "${CMAKE_CURRENT_BINARY_DIR}/${file}.d")
    add_custom_command(
      OUTPUT "${module}"
      COMMAND "${TDNN_ICPX}" ${device_flags} ${ARGN} "-DTDNN_KERNEL=${type}"
              -include "tiny_dpcpp_nn/kernels/${header}" -MMD -MF "${depfile}" -MT "${module}"
              "${source}" -o "${module}"
      DEPENDS "${source}"
      DEPFILE "${depfile}"
      COMMENT "Building SPIR-V ${file}"
      VERBATIM)
  endif()
  set_property(GLOBAL APPEND PROPERTY tdnn_sycl_modules "${module}")
  set_property(GLOBAL APPEND_STRING PROPERTY tdnn_sycl_index "${file} ${header} ${type}\n")
endfunction()

# tdnn_sycl_kernel(HEADER "mlp/narrow/forward.h" TYPE "Forward<Half,64>" [EMULATE] [FLAGS ...])
#
# HEADER and TYPE are those of gpu::KernelName. EMULATE marks a kernel with an XMX step: it gets a
# second module, with that step emulated, for the CPU device.
function(tdnn_sycl_kernel)
  cmake_parse_arguments(PARSE_ARGV 0 kernel EMULATE "HEADER;TYPE" "FLAGS")
  if(TDNN_SYCL_ONLY AND NOT kernel_TYPE MATCHES "${TDNN_SYCL_ONLY}")
    return()
  endif()
  string(MAKE_C_IDENTIFIER "${kernel_TYPE}" stem)
  if(kernel_EMULATE)
    tdnn_sycl_module(${stem}.spv ${kernel_HEADER} "${kernel_TYPE}" -DTDNN_HAS_XMX
                     ${kernel_FLAGS})
    tdnn_sycl_module(${stem}.emulated.spv ${kernel_HEADER} "${kernel_TYPE}" -DTDNN_HAS_XMX
                     -DTDNN_EMULATE_MATRIX ${kernel_FLAGS})
  else()
    tdnn_sycl_module(${stem}.spv ${kernel_HEADER} "${kernel_TYPE}" ${kernel_FLAGS})
  endif()
endfunction()

file(GLOB lists CONFIGURE_DEPENDS kernels/*.cmake)
foreach(list IN LISTS lists)
  include("${list}")
endforeach()

get_property(modules GLOBAL PROPERTY tdnn_sycl_modules)
get_property(index GLOBAL PROPERTY tdnn_sycl_index)
file(WRITE "${output}/kernels.txt" "${index}")
add_custom_target(tdnn_sycl_kernels DEPENDS ${modules})
add_dependencies(tdnn_sycl tdnn_sycl_kernels)
tdnn_sycl_install(FILES ${modules} "${output}/kernels.txt")
