target_sources(tiny_dpcpp_nn PRIVATE disk_cache.cpp)

if(WIN32)
  target_sources(tiny_dpcpp_nn PRIVATE windows.cpp)
  return()
endif()

target_sources(tiny_dpcpp_nn PRIVATE posix.cpp)
find_package(Threads REQUIRED)
target_link_libraries(tiny_dpcpp_nn PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tiny_dpcpp_nn PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so the CPU back end will use one thread. "
                  "To use more, build with GCC or install your compiler's OpenMP library.")
endif()
