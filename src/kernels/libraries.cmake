find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
find_path(KISSFFT_INCLUDE_DIR kissfft/kissfft.hh REQUIRED)

# TensorFlow exports its own giflib and FarmHash, which would stand in for shared ones. (The same
# goes for RE2, whose static library cannot be linked into a shared one: hence PCRE2.)
find_library(GIF_STATIC_LIBRARY NAMES libgif.a gif REQUIRED)
find_library(FARMHASH_STATIC_LIBRARY NAMES libfarmhash.a farmhash REQUIRED)

target_include_directories(hr_kernels SYSTEM PRIVATE ${KISSFFT_INCLUDE_DIR})
target_link_libraries(hr_kernels PRIVATE Eigen3::Eigen ICU::uc JPEG::JPEG PNG::PNG ZLIB::ZLIB
                      PkgConfig::PCRE2 ${GIF_STATIC_LIBRARY} ${FARMHASH_STATIC_LIBRARY})

# A butterfly's complex products need no recovery of infinities, which would triple their cost.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-fcx-limited-range HEADRACE_HAS_CX_LIMITED_RANGE)
if(HEADRACE_HAS_CX_LIMITED_RANGE)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/fft.cpp PROPERTIES
                              COMPILE_OPTIONS -fcx-limited-range SKIP_PRECOMPILE_HEADERS ON)
endif()
