# Builds a launcher for each SYCL runtime, with the host's compiler.

include(launcher/launcher.cmake)

macro(tdnn_add_launcher prefix release)
  tdnn_sycl_launcher("${prefix}" ${release})
  tdnn_sycl_install(TARGETS ${launcher} LIBRARY)
  set_target_properties(${launcher} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${output}")
  # A local build falls back on the runtime it was built with, if the process has loaded none.
  if(NOT TDNN_SYCL_RUNTIMES)
    set_property(TARGET ${launcher} APPEND PROPERTY INSTALL_RPATH "${prefix}/lib")
  endif()
  add_dependencies(tdnn_sycl ${launcher})
  set(default_launcher "${output}/${launcher}${CMAKE_SHARED_MODULE_SUFFIX}")
endmacro()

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
  tdnn_sycl_release("${prefix}" release)
  if(release)
    tdnn_add_launcher("${prefix}" ${release})
  elseif(TDNN_SYCL_RUNTIMES)
    message(FATAL_ERROR "TDNN_SYCL_RUNTIMES names ${prefix}, which has no intel-sycl-rt.")
  endif()
endforeach()

if(NOT TDNN_SYCL_RUNTIMES)
  execute_process(COMMAND "${TDNN_ICPX}" --version OUTPUT_VARIABLE banner)
  if(NOT banner MATCHES "Compiler ([0-9]+\\.[0-9]+).*InstalledDir: ([^\n]+)/bin/compiler")
    message(FATAL_ERROR "${TDNN_ICPX} is not a DPC++ compiler. It says: ${banner}")
  endif()
  tdnn_add_launcher("${CMAKE_MATCH_2}" ${CMAKE_MATCH_1})
endif()
