# One built for a release of the SYCL runtime also serves the later releases of that year.

# The release of PyPI's intel-sycl-rt in this prefix, such as 2025.1, or nothing.
function(tdnn_sycl_release prefix result)
  file(GLOB record "${prefix}/lib/python*/site-packages/intel_sycl_rt-*.dist-info"
                   "${prefix}/Lib/site-packages/intel_sycl_rt-*.dist-info")
  string(REGEX MATCH "intel_sycl_rt-([0-9]+\\.[0-9]+)" found "${record}")
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Adds the launcher's target unless it exists, and sets `launcher` to its name.
function(tdnn_sycl_launcher prefix release)
  set(headers "${prefix}/include")
  if(WIN32)  # where runtime 2025 has some headers in each place
    string(APPEND prefix /Library)
    list(APPEND headers "${prefix}/include")
  endif()
  file(STRINGS "${prefix}/include/sycl/version.hpp" abi REGEX "define __LIBSYCL_MAJOR_VERSION")
  string(REGEX MATCH "[0-9]+" abi "${abi}")
  set(name launcher-${release}-sycl${abi})
  set(launcher ${name} PARENT_SCOPE)
  if(TARGET ${name})
    return()
  endif()
  message(STATUS "SYCL back end: a launcher for runtime ${release}, from ${prefix}")
  add_library(${name} MODULE "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/launcher.cpp")
  target_include_directories(${name} SYSTEM PRIVATE ${headers} "${prefix}/include/sycl")
  target_compile_definitions(${name} PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
  target_compile_features(${name} PRIVATE cxx_std_17)
  if(MSVC)
    target_compile_options(${name} PRIVATE /Zc:__cplusplus /permissive-)
  else()
    target_compile_options(${name} PRIVATE -Wall -Wextra)
  endif()
  if(WIN32)
    target_compile_definitions(${name} PRIVATE NOMINMAX)
    target_link_libraries(${name} PRIVATE "${prefix}/lib/sycl${abi}.lib")
  else()
    target_link_libraries(${name} PRIVATE "${prefix}/lib/libsycl.so.${abi}" ${CMAKE_DL_LIBS})
  endif()
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
                                           VISIBILITY_INLINES_HIDDEN ON)
endfunction()
