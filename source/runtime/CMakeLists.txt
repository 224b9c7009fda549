target_sources(tiny_dpcpp_nn PRIVATE disk_cache.cpp system.cpp)
target_link_libraries(tiny_dpcpp_nn PRIVATE ${CMAKE_DL_LIBS})
