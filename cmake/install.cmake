# Two components: "cpp" for `cmake --install`, and "python" for the wheel.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(TARGETS headrace EXPORT headrace COMPONENT cpp
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(modules headrace_re2 headrace_sentencepiece)  # The library opens these, which lie beside it.
add_dependencies(headrace ${modules})
install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cpp)
install(DIRECTORY include/headrace TYPE INCLUDE COMPONENT cpp)
install(EXPORT headrace FILE headrace-config.cmake NAMESPACE headrace::
        DESTINATION ${package_folder} COMPONENT cpp)
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/headrace-config-version.cmake
        DESTINATION ${package_folder} COMPONENT cpp)
install(TARGETS headrace_cli COMPONENT cpp)
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(program_search_path $ORIGIN/${to_library})

if(SKBUILD)
  install(TARGETS headrace ${modules} _core LIBRARY DESTINATION headrace COMPONENT python)
  install(TARGETS headrace_cli RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
  set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN)
  get_directory_property(nanobind DIRECTORY python DEFINITION NB_DIR)
  file(GLOB nanobind_licence ${nanobind}/LICENSE ${nanobind}/../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${nanobind_licence} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/third-party
          RENAME nanobind.txt COMPONENT python)
  # Where installers put a package, seen from where they put its programs.
  get_directory_property(major DIRECTORY python DEFINITION Python_VERSION_MAJOR)
  get_directory_property(minor DIRECTORY python DEFINITION Python_VERSION_MINOR)
  set(python python${major}.${minor})
  list(PREPEND program_search_path
       $ORIGIN/../lib/${python}/site-packages/headrace $ORIGIN/../lib64/${python}/site-packages/headrace
       $ORIGIN/../lib/${python}/dist-packages/headrace $ORIGIN/../headrace)
endif()
set_target_properties(headrace_cli PROPERTIES INSTALL_RPATH "${program_search_path}")

if(HEADRACE_TESTS AND NOT HEADRACE_SANITIZE)
  add_test(NAME installed_package COMMAND
           ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
           -DCOMPILER=${CMAKE_CXX_COMPILER} -P ${PROJECT_SOURCE_DIR}/tests/installed_package.cmake)
endif()
