# What keeps a build short, and the sanitisers. The build type None leaves all flags to its user.

set(HEADRACE_SANITIZE "" CACHE STRING "What to pass to -fsanitize=")
set(HEADRACE_SANITIZE_ONLY "" CACHE STRING "If set, the only targets to instrument, beside tests")
set(HEADRACE_UNOPTIMIZED "" CACHE STRING "Targets to compile at -O0, which shortens a build for tests")

if(CMAKE_BUILD_TYPE STREQUAL "None")
  function(headrace_tune)
  endfunction()
  return()
endif()

add_compile_options($<$<CONFIG:Release>:-O2> -ffunction-sections -fdata-sections)
# Programs are compiled as the library is, so that they can share its precompiled headers.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold HEADRACE_HAS_MOLD)
if(HEADRACE_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
if(HEADRACE_SANITIZE)
  add_link_options(-fsanitize=${HEADRACE_SANITIZE})
  set(HEADRACE_SANITIZER_FLAGS
      -fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
endif()

# Paths are hashed relative to the checkout, so that every clone shares the user's cache.
find_program(HEADRACE_CCACHE ccache)
if(HEADRACE_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
      CCACHE_PCH_EXTSUM=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${HEADRACE_CCACHE})
endif()

# Precompiles system headers once, for the targets that name `name` in headrace_tune.
function(headrace_precompile name level)
  set(source ${PROJECT_BINARY_DIR}/generated/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE fmt::fmt Threads::Threads)
  target_compile_options(${name} PRIVATE ${level})
  target_precompile_headers(${name} PRIVATE ${ARGN})
  # The file holds this checkout's paths. So it is never cached, and ccache knows it by this sum.
  set_target_properties(${name} PROPERTIES CXX_COMPILER_LAUNCHER "")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/CMakeFiles/${name}.dir/cmake_pch.hxx.pch.sum
       CONTENT "${ARGN} ${fmt_VERSION}")
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # CMake would also name the source header, by an absolute path that ccache hashes.
  set(CMAKE_CXX_COMPILE_OPTIONS_USE_PCH -Xclang -include-pch -Xclang <PCH_FILE>)
  set(HEADRACE_COMMON_HEADERS
      <algorithm> <array> <atomic> <bit> <chrono> <cmath> <complex> <cstring> <deque> <filesystem>
      <fstream> <functional> <list> <map> <memory> <mutex> <numeric> <optional> <set> <span>
      <sstream> <string> <thread> <unordered_map> <unordered_set> <variant> <vector> <fmt/core.h>)
  headrace_precompile(library_headers "" ${HEADRACE_COMMON_HEADERS})
  if(HEADRACE_TESTS)
    headrace_precompile(test_headers -O0 ${HEADRACE_COMMON_HEADERS} <random> <gtest/gtest.h>)
    find_package(GTest REQUIRED)
    target_link_libraries(test_headers PRIVATE GTest::gtest)
  endif()
  if(HEADRACE_UNOPTIMIZED)
    headrace_precompile(unoptimized_headers -O0 ${HEADRACE_COMMON_HEADERS})
  endif()
  if(HEADRACE_SANITIZE AND NOT HEADRACE_SANITIZE_ONLY)
    foreach(level O0 O1)
      headrace_precompile(sanitized_headers_${level} "${HEADRACE_SANITIZER_FLAGS};-${level}"
                          ${HEADRACE_COMMON_HEADERS})
    endforeach()
  endif()
endif()

# headrace_tune(TARGET HOT|COLD|TEST): cold code is optimised less, and tests not at all.
function(headrace_tune target kind)
  set(headers library_headers)
  if(kind STREQUAL "TEST")
    set(headers test_headers)
    target_compile_options(${target} PRIVATE -O0)
  elseif(target IN_LIST HEADRACE_UNOPTIMIZED)
    set(headers unoptimized_headers)
    target_compile_options(${target} PRIVATE -O0)
  elseif(kind STREQUAL "COLD")
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  if(HEADRACE_SANITIZE AND
     (NOT HEADRACE_SANITIZE_ONLY OR target IN_LIST HEADRACE_SANITIZE_ONLY OR kind STREQUAL "TEST"))
    set(level O1)
    if(kind STREQUAL "TEST" OR (kind STREQUAL "COLD" AND NOT HEADRACE_SANITIZE_ONLY))
      set(level O0)
    endif()
    target_compile_options(${target} PRIVATE ${HEADRACE_SANITIZER_FLAGS} -${level})
    set(headers sanitized_headers_${level})
  endif()
  if(TARGET ${headers})
    target_precompile_headers(${target} REUSE_FROM ${headers})
  endif()
endfunction()
