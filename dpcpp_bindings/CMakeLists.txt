if(CMAKE_CROSSCOMPILING AND WIN32)  # whose interpreter cannot be asked
  find_package(Python 3.10 REQUIRED COMPONENTS Development.Module)
  set(PYBIND11_USE_CROSSCOMPILING ON)
  set(PYTHON_IS_DEBUG OFF CACHE INTERNAL "")
  set(PYTHON_MODULE_DEBUG_POSTFIX "" CACHE INTERNAL "")
  set(PYTHON_MODULE_EXTENSION .pyd CACHE INTERNAL "")
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
find_package(pybind11 CONFIG REQUIRED)

# Link-time optimisation could move code from one instruction set's object into another's.
pybind11_add_module(_native NO_EXTRAS derivatives.cpp device_type.cpp gpu.cpp module.cpp operations.cpp)
target_include_directories(_native PRIVATE ../source)
target_link_libraries(_native PRIVATE tiny_dpcpp_nn)
target_compile_options(_native PRIVATE -Wall -Wextra -O1)
install(TARGETS _native LIBRARY DESTINATION tiny_dpcpp_nn)
