# LLVM is linked statically, so that it cannot meet the copy that TensorFlow loads.
find_program(HEADRACE_LLVM_CONFIG NAMES llvm-config-19 llvm-config REQUIRED)
function(ask_llvm result)
  execute_process(COMMAND ${CMAKE_CROSSCOMPILING_EMULATOR} ${HEADRACE_LLVM_CONFIG} ${ARGN}
                  OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()
ask_llvm(llvm_version --version)
if(NOT llvm_version MATCHES "^19\\.")
  message(FATAL_ERROR "headrace needs LLVM 19, but ${HEADRACE_LLVM_CONFIG} is ${llvm_version}")
endif()
ask_llvm(llvm_headers --includedir)
ask_llvm(llvm_libraries --link-static --libfiles x86codegen aarch64codegen)
target_include_directories(hr_codegen SYSTEM PRIVATE ${llvm_headers})
target_link_libraries(hr_codegen PUBLIC ${llvm_libraries} z zstd ${CMAKE_DL_LIBS})

# Machine code on disk is valid for the sources that decide what a kernel compiles to.
file(GLOB generator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/llvm/*)
list(APPEND generator_sources
  ${CMAKE_CURRENT_LIST_DIR}/libm.h ${CMAKE_CURRENT_LIST_DIR}/structure.cpp
  ${PROJECT_SOURCE_DIR}/src/tile/kernel.h ${PROJECT_SOURCE_DIR}/src/ir/fn.h
  ${PROJECT_SOURCE_DIR}/include/headrace/dtype.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${generator_sources})
set(generator_id "${PROJECT_VERSION} ${llvm_version}")
foreach(file IN LISTS generator_sources)
  file(SHA1 ${file} digest)
  string(SHA1 generator_id "${generator_id} ${digest}")
endforeach()
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/structure.cpp PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_GENERATOR_ID="${generator_id}")

# The layout of LLVM's scheduler classes must be that of the release build which is linked.
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/llvm/loops.cpp PROPERTIES COMPILE_DEFINITIONS NDEBUG)
