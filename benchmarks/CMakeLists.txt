add_custom_target(benchmarks)
find_package(CLI11 QUIET)
if(NOT CLI11_FOUND)
  message(STATUS "The C++ benchmarks are not built: they need CLI11 (Debian's libcli11-dev)")
  return()
endif()

add_library(tdnn_benchmark STATIC benchmark.cpp check.cpp devices.cpp formats.cpp options.cpp
                                  report.cpp workload.cpp)
target_link_libraries(tdnn_benchmark PUBLIC tiny_dpcpp_nn PRIVATE CLI11::CLI11)
target_compile_options(tdnn_benchmark PRIVATE -Wall -Wextra)

foreach(mode inference training)
  add_executable(benchmark-${mode} ${mode}.cpp)
  target_link_libraries(benchmark-${mode} PRIVATE tdnn_benchmark)
  add_dependencies(benchmarks benchmark-${mode})
endforeach()
