# The CPU back end and its tests alone, so that sanitized and cross builds stay short.
cmake_minimum_required(VERSION 3.20)
project(tiny_dpcpp_nn_cpu_tests LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_library(tiny_dpcpp_nn STATIC ../../source/derivatives.cpp ../../source/spec.cpp)
target_include_directories(tiny_dpcpp_nn PUBLIC ../../include PRIVATE ../../source)
target_compile_options(tiny_dpcpp_nn PUBLIC -Wall -Wextra)
add_subdirectory(../../source/operations operations)
add_subdirectory(../../source/cpu cpu)
add_subdirectory(../../source/runtime runtime)

add_executable(test-cpu
  compare.cpp harness.cpp reference.cpp
  test_adam.cpp test_bfloat16.cpp test_derivatives.cpp test_encoding.cpp test_large.cpp
  test_network.cpp test_prefetch_buffer.cpp test_process.cpp)
target_link_libraries(test-cpu PRIVATE tiny_dpcpp_nn)
target_compile_options(test-cpu PRIVATE -O1)
set_target_properties(tiny_dpcpp_nn test-cpu PROPERTIES UNITY_BUILD ON)
