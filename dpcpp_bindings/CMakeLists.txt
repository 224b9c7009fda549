find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# Link-time optimisation could move code from one instruction set's object into another's.
pybind11_add_module(_native NO_EXTRAS gpu.cpp module.cpp operations.cpp)
target_include_directories(_native PRIVATE ../source)
target_link_libraries(_native PRIVATE tiny_dpcpp_nn)
target_compile_options(_native PRIVATE -Wall -Wextra -O1)
install(TARGETS _native LIBRARY DESTINATION tiny_dpcpp_nn)
