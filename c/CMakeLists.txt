# libtensorflow.so.2: TensorFlow's C API on top of libheadrace.so.

set(generated ${PROJECT_BINARY_DIR}/generated/c)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS include/*.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ops/signatures.txt unimplemented.inc ${headers})

file(READ ops/signatures.txt text)
file(CONFIGURE OUTPUT ${generated}/ops/signatures.txt.inc
     CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)

# Lists the exported functions. The inline ones of strings are not among them.
set(functions TFE_NewCustomDeviceTensorHandle TFE_RegisterCustomDevice)
foreach(file IN LISTS headers ITEMS unimplemented.inc)
  file(READ ${file} text)
  string(REGEX MATCHALL "TFE?_[A-Za-z0-9_]+\\(|STATUS\\([A-Za-z0-9_]+" names "${text}")
  list(APPEND functions ${names})
endforeach()
list(TRANSFORM functions REPLACE "STATUS\\(|\\(" "")
list(FILTER functions EXCLUDE REGEX "^TF_TString_")
list(REMOVE_DUPLICATES functions)
list(TRANSFORM functions REPLACE ".+" "HR_FUNCTION(\\0)\n")
list(JOIN functions "" text)
file(CONFIGURE OUTPUT ${generated}/functions.inc CONTENT "${text}")

add_library(tensorflow SHARED ${sources})
# The second path lets the library replace the one that another wheel has bundled, in its own folder.
set_target_properties(tensorflow PROPERTIES SOVERSION 2 INSTALL_RPATH "$ORIGIN;$ORIGIN/../headrace"
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(tensorflow
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)
target_include_directories(tensorflow SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(tensorflow PRIVATE headrace fmt::fmt Threads::Threads)
target_link_options(tensorflow PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--gc-sections
  LINKER:-Bsymbolic-functions)
headrace_tune(tensorflow COLD)

# The same with the sanitisers, for a test that builds it.
if(HEADRACE_TESTS)
  add_library(tensorflow_sanitized SHARED EXCLUDE_FROM_ALL ${sources})
  target_include_directories(tensorflow_sanitized PRIVATE
                             $<TARGET_PROPERTY:tensorflow,INCLUDE_DIRECTORIES>)
  target_link_libraries(tensorflow_sanitized PRIVATE headrace fmt::fmt Threads::Threads)
  target_compile_options(tensorflow_sanitized PRIVATE
                         -O0 -g1 -fsanitize=address,undefined -fno-sanitize=enum,function
                         -fno-sanitize-recover=all)
  target_link_options(tensorflow_sanitized PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # The linter is to find each file once.
  set_target_properties(tensorflow_sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()

# Many clients link libtensorflow_framework too, where TensorFlow keeps some of these functions. Ours
# has no code, and only leads to the library above.
file(CONFIGURE OUTPUT ${generated}/framework.cpp CONTENT "")
add_library(tensorflow_framework SHARED ${generated}/framework.cpp)
set_target_properties(tensorflow_framework PROPERTIES SOVERSION 2 INSTALL_RPATH $ORIGIN)
target_link_libraries(tensorflow_framework PRIVATE tensorflow)
target_link_options(tensorflow_framework PRIVATE LINKER:--no-as-needed)

# Whatever builds the program, as an editable install does, builds these too.
add_dependencies(headrace_cli tensorflow_framework)
