cmake_minimum_required(VERSION 3.20)
project(train LANGUAGES CXX)

find_package(tiny_dpcpp_nn 0.1 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE tiny_dpcpp_nn::tiny_dpcpp_nn)
