cmake_minimum_required(VERSION 3.25)

# Clang is preferred, because the build can then share precompiled headers.
find_program(HEADRACE_CLANG clang++-19)
if(HEADRACE_CLANG AND NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  set(CMAKE_CXX_COMPILER ${HEADRACE_CLANG})
endif()
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug, RelWithDebInfo or None")

project(headrace VERSION 0.1.0 LANGUAGES C CXX)

option(HEADRACE_PYTHON "Build the Python extension" ON)
option(HEADRACE_TESTS "Build the C++ tests" OFF)
option(HEADRACE_FUZZ "Build the fuzzers" OFF)
option(HEADRACE_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare
                    -ffp-contract=off -fno-semantic-interposition
                    $<$<BOOL:${HEADRACE_WERROR}>:-Werror>)

# g++ 12 takes the unused value of an empty std::optional to be read.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# A plain char has a sign on x86-64 and none on AArch64. It gets one on both, so that a byte of text
# compares, shifts and widens alike.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_compile_options(-fsigned-char)
endif()

include(cmake/dependencies.cmake)
include(cmake/tuning.cmake)
include(cmake/folders.cmake)

# Each folder, and the folders whose headers it may include.
headrace_folder(platform)
headrace_folder(base USES platform)
headrace_folder(formats USES base)
headrace_folder(ir USES base)
headrace_folder(runtime USES base)
headrace_folder(kernels USES runtime)
headrace_folder(reference USES ir kernels)
headrace_folder(lower USES formats ir reference)
headrace_folder(passes USES ir reference)
headrace_folder(tile USES ir)
headrace_folder(codegen USES tile)
headrace_folder(observe COLD USES runtime)
headrace_folder(engine USES lower passes codegen observe)
headrace_folder(data USES formats kernels)
headrace_folder(hotspots COLD USES observe)
headrace_folder(serve USES formats observe)
# Only the program samples others and serves, so the library needs neither elfutils nor the wire.
list(REMOVE_ITEM HEADRACE_FOLDERS hr_hotspots hr_serve)

# TensorFlow loads its own LLVM and Abseil globally, so only headrace's own symbols are exported.
add_library(headrace SHARED)
target_include_directories(headrace PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(headrace INTERFACE cxx_std_20)
target_link_libraries(headrace PRIVATE ${HEADRACE_FOLDERS})
target_link_options(headrace PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:--gc-sections
  LINKER:-Bsymbolic-functions
  LINKER:-z,nodelete)  # The pool's threads outlive a dlclose.

enable_testing()
foreach(front cli c python tests/cpp fuzz)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${front}/CMakeLists.txt)
    add_subdirectory(${front})
  endif()
endforeach()
if(TARGET headrace_cli)
  headrace_tune(headrace_cli COLD)
  include(cmake/install.cmake)
endif()
