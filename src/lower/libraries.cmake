# Lists the op families: ops/NAME.cpp defines add_NAME.
file(GLOB family_files CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/ops/*.cpp)
set(families "")
foreach(file IN LISTS family_files)
  get_filename_component(family ${file} NAME_WE)
  string(APPEND families "HR_FAMILY(${family})\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/lower/families.inc CONTENT "${families}")
target_include_directories(hr_lower PRIVATE ${PROJECT_BINARY_DIR}/generated)

# An op's rule only calls the builder, so optimising it further buys nothing. Under a sanitiser, any
# optimisation of this folder costs more in the build than it saves in the tests.
if(TARGET sanitized_headers_O0)
  target_compile_options(hr_lower PRIVATE -O0)
  target_precompile_headers(hr_lower REUSE_FROM sanitized_headers_O0)
elseif(NOT hr_lower IN_LIST HEADRACE_UNOPTIMIZED)
  set_property(SOURCE ${family_files} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
endif()
