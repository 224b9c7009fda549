add_library(tdnn_benchmark STATIC benchmark.cpp check.cpp devices.cpp formats.cpp options.cpp
                                  report.cpp workload.cpp)
target_link_libraries(tdnn_benchmark PUBLIC tiny_dpcpp_nn)
target_compile_options(tdnn_benchmark PRIVATE -Wall -Wextra)

add_custom_target(benchmarks)
foreach(mode inference training)
  add_executable(benchmark-${mode} ${mode}.cpp)
  target_link_libraries(benchmark-${mode} PRIVATE tdnn_benchmark)
  add_dependencies(benchmarks benchmark-${mode})
endforeach()
