# The toolchain of `make wheel-windows`. TDNN_WINDOWS in the environment is the folder of its parts.
set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR AMD64)
set(CMAKE_CXX_COMPILER "$ENV{TDNN_WINDOWS}/compiler/bin/x86_64-w64-mingw32-g++")
set(CMAKE_MODULE_LINKER_FLAGS_INIT "-static -s")
