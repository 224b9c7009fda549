# `cmake --install` exports the library, for find_package(tiny_dpcpp_nn).
include(CMakePackageConfigHelpers)

set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/tiny_dpcpp_nn)
install(TARGETS tiny_dpcpp_nn EXPORT targets ARCHIVE ${TDNN_DEVELOPMENT})
install(DIRECTORY include/ TYPE INCLUDE ${TDNN_DEVELOPMENT} PATTERN kernels EXCLUDE)
install(EXPORT targets NAMESPACE tiny_dpcpp_nn:: DESTINATION ${folder} ${TDNN_DEVELOPMENT})

get_target_property(libraries tiny_dpcpp_nn LINK_LIBRARIES)
configure_file(cmake/config.cmake.in tiny_dpcpp_nn-config.cmake @ONLY)
write_basic_package_version_file(tiny_dpcpp_nn-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/tiny_dpcpp_nn-config.cmake"
              "${PROJECT_BINARY_DIR}/tiny_dpcpp_nn-config-version.cmake"
        DESTINATION ${folder} ${TDNN_DEVELOPMENT})
