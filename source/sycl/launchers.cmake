# Builds a launcher for each SYCL runtime, with the host's compiler. One built for a release also
# serves the later releases of that year, which share its libsycl.so.N.

function(tdnn_sycl_launcher prefix release)
  file(STRINGS "${prefix}/include/sycl/version.hpp" abi REGEX "define __LIBSYCL_MAJOR_VERSION")
  string(REGEX MATCH "[0-9]+" abi "${abi}")
  set(name launcher-${release}-sycl${abi})
  if(TARGET ${name})
    return()
  endif()
  message(STATUS "SYCL back end: a launcher for runtime ${release}, from ${prefix}")
  add_library(${name} MODULE launcher/launcher.cpp)
  target_include_directories(${name} SYSTEM PRIVATE "${prefix}/include" "${prefix}/include/sycl")
  target_compile_definitions(${name} PRIVATE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
  target_compile_options(${name} PRIVATE -Wall -Wextra)
  target_link_libraries(${name} PRIVATE "${prefix}/lib/libsycl.so.${abi}" ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${output}"
                                           VISIBILITY_INLINES_HIDDEN ON)
  # A local build falls back on the runtime it was built with, if the process has loaded none.
  if(NOT TDNN_SYCL_RUNTIMES)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "${prefix}/lib")
  endif()
  add_dependencies(tdnn_sycl ${name})
  install(TARGETS ${name} LIBRARY DESTINATION ${destination})
  set(default_launcher "${output}/${name}${CMAKE_SHARED_MODULE_SUFFIX}" PARENT_SCOPE)
endfunction()

# With no list: the Python environment's runtime, which torch's xpu build uses, and the compiler's.
set(prefixes ${TDNN_SYCL_RUNTIMES})
if(NOT prefixes AND Python_EXECUTABLE)
  get_filename_component(prefixes "${Python_EXECUTABLE}/../.." ABSOLUTE)
  # An environment may borrow torch from another. This finds that one, unless the build is isolated.
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import distribution
print(distribution('intel-sycl-rt').locate_file('../../..').resolve(), end='')"
    OUTPUT_VARIABLE lender ERROR_QUIET)
  list(APPEND prefixes ${lender})
endif()
foreach(prefix IN LISTS prefixes)
  file(GLOB record "${prefix}/lib/python*/site-packages/intel_sycl_rt-*.dist-info")
  if(record MATCHES "intel_sycl_rt-([0-9]+\\.[0-9]+)")
    tdnn_sycl_launcher("${prefix}" ${CMAKE_MATCH_1})
  elseif(TDNN_SYCL_RUNTIMES)
    message(FATAL_ERROR "TDNN_SYCL_RUNTIMES names ${prefix}, which has no intel-sycl-rt.")
  endif()
endforeach()

if(NOT TDNN_SYCL_RUNTIMES)
  execute_process(COMMAND "${TDNN_ICPX}" --version OUTPUT_VARIABLE banner)
  if(NOT banner MATCHES "Compiler ([0-9]+\\.[0-9]+).*InstalledDir: ([^\n]+)/bin/compiler")
    message(FATAL_ERROR "${TDNN_ICPX} is not a DPC++ compiler. It says: ${banner}")
  endif()
  tdnn_sycl_launcher("${CMAKE_MATCH_2}" ${CMAKE_MATCH_1})
endif()
