find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(RE2 REQUIRED re2)
pkg_check_modules(SENTENCEPIECE REQUIRED sentencepiece)
# Debian 12 has PocketFFT's header only as a part of gemmi-dev.
find_path(POCKETFFT_INCLUDE_DIR pocketfft_hdronly.h PATH_SUFFIXES gemmi/third_party REQUIRED)

# TensorFlow exports its own giflib and FarmHash, which would stand in for shared ones.
find_library(GIF_STATIC_LIBRARY NAMES libgif.a gif REQUIRED)
find_library(FARMHASH_STATIC_LIBRARY NAMES libfarmhash.a farmhash REQUIRED)

target_include_directories(hr_kernels SYSTEM PRIVATE ${POCKETFFT_INCLUDE_DIR})
target_link_libraries(hr_kernels PRIVATE Eigen3::Eigen ICU::uc JPEG::JPEG PNG::PNG ZLIB::ZLIB
                      ${GIF_STATIC_LIBRARY} ${FARMHASH_STATIC_LIBRARY} ${CMAKE_DL_LIBS})

# It exports its own RE2 too, and protobuf, which SentencePiece holds. Each of these two is reached
# through a module, as text/regex.cpp explains. `library` is the prefix of pkg-config's results.
function(headrace_module name source library)
  get_target_property(kernel_sources hr_kernels SOURCES)
  list(REMOVE_ITEM kernel_sources ${source})
  set_target_properties(hr_kernels PROPERTIES SOURCES "${kernel_sources}")
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # RE2's own flags name an older C++, so only the folders and libraries are taken.
  target_include_directories(${name} SYSTEM PRIVATE ${${library}_INCLUDE_DIRS})
  target_link_libraries(${name} PRIVATE ${${library}_LINK_LIBRARIES})
endfunction()
list(FILTER SENTENCEPIECE_LINK_LIBRARIES EXCLUDE REGEX "sentencepiece_train")
headrace_module(headrace_re2 ${CMAKE_CURRENT_LIST_DIR}/text/regex_module.cpp RE2)
headrace_module(headrace_sentencepiece
                ${CMAKE_CURRENT_LIST_DIR}/tokenizers/sentencepiece_module.cpp SENTENCEPIECE)

# The butterflies of a Fourier transform use fused multiply-adds where the CPU has them.
set_source_files_properties(
  ${CMAKE_CURRENT_LIST_DIR}/fourier/lines.cpp ${CMAKE_CURRENT_LIST_DIR}/fourier/lines_avx2.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast SKIP_PRECOMPILE_HEADERS ON)
