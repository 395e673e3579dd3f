pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.1)
target_link_libraries(hr_runtime PRIVATE PkgConfig::hwloc)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/threads.cpp APPEND
             PROPERTY COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}")
