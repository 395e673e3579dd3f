# Two components: "cpp" for `cmake --install`, and "python" for the wheel.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY SameMinorVersion)

# Installs what a program needs to build against headrace: the libraries, their headers, a CMake
# package and pkg-config's files. None of them names the prefix, so it may be moved.
function(headrace_install_libraries component libraries includes package)
  install(TARGETS headrace tensorflow EXPORT ${component}
          LIBRARY DESTINATION ${libraries} COMPONENT ${component})
  install(TARGETS tensorflow_framework LIBRARY DESTINATION ${libraries} COMPONENT ${component})
  install(DIRECTORY include/headrace c/include/tensorflow DESTINATION ${includes}
          COMPONENT ${component})
  install(EXPORT ${component} FILE headrace-targets.cmake NAMESPACE headrace::
          DESTINATION ${package} COMPONENT ${component})

  set(made ${PROJECT_BINARY_DIR}/package/${component})
  foreach(folder libraries includes package)
    cmake_path(ABSOLUTE_PATH ${folder} BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
               OUTPUT_VARIABLE full_${folder})
  endforeach()
  file(RELATIVE_PATH to_includes ${full_package} ${full_includes})
  configure_file(cmake/headrace-config.cmake.in ${made}/headrace-config.cmake @ONLY)
  install(FILES ${made}/headrace-config.cmake ${PROJECT_BINARY_DIR}/headrace-config-version.cmake
          DESTINATION ${package} COMPONENT ${component})
  file(RELATIVE_PATH to_includes ${full_libraries} ${full_includes})
  foreach(name headrace tensorflow)
    configure_file(cmake/${name}.pc.in ${made}/${name}.pc @ONLY)
    install(FILES ${made}/${name}.pc DESTINATION ${libraries}/pkgconfig COMPONENT ${component})
  endforeach()
endfunction()

headrace_install_libraries(cpp ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR}
                           ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
set(modules headrace_re2 headrace_sentencepiece)  # The library opens these, which lie beside it.
add_dependencies(headrace ${modules})
install(TARGETS ${modules} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cpp)
install(TARGETS headrace_cli COMPONENT cpp)
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(program_search_path $ORIGIN/${to_library})

if(SKBUILD)
  headrace_install_libraries(python headrace headrace/include headrace/cmake/headrace)
  install(TARGETS ${modules} _core LIBRARY DESTINATION headrace COMPONENT python)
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
