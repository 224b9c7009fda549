set(root "${PROJECT_SOURCE_DIR}/include")
file(GLOB_RECURSE names CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/tiny_dpcpp_nn/kernels/*.h")
list(APPEND names tiny_dpcpp_nn/layer_table.h tiny_dpcpp_nn/encoding_kinds.h tiny_dpcpp_nn/types.h)
list(TRANSFORM names PREPEND "${root}/" OUTPUT_VARIABLE paths)

set(embedded "${CMAKE_CURRENT_BINARY_DIR}/headers.cpp")
add_custom_command(
  OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" "-DNAMES=${names}" "-DOUTPUT=${embedded}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake"
  DEPENDS ${paths} embed_headers.cmake
  COMMENT "Embedding the kernels' source"
  VERBATIM)
add_library(tdnn_cuda_headers OBJECT "${embedded}")
target_include_directories(tdnn_cuda_headers PRIVATE ..)

target_sources(tiny_dpcpp_nn PRIVATE backend.cpp compiler.cpp device.cpp driver.cpp
                                     $<TARGET_OBJECTS:tdnn_cuda_headers>)
