if(NOT HEADRACE_FUZZ)
  return()
endif()
if(NOT HEADRACE_SANITIZE OR NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "The fuzzers need Clang and a sanitiser: use `cmake --preset fuzz`")
endif()

foreach(folder IN LISTS HEADRACE_FOLDERS)
  if(NOT HEADRACE_SANITIZE_ONLY OR folder IN_LIST HEADRACE_SANITIZE_ONLY)
    target_compile_options(${folder} PRIVATE -fsanitize=fuzzer-no-link)
  endif()
endforeach()

# Makes NAME.cpp the program fuzz_NAME. Only the folders that it names are compiled for it.
function(headrace_fuzzer name)
  add_executable(fuzz_${name} ${name}.cpp)
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  list(TRANSFORM ARGN PREPEND hr_)
  target_link_libraries(fuzz_${name} PRIVATE hr_platform hr_base ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--gc-sections)
  headrace_tune(fuzz_${name} TEST)
endfunction()

foreach(parser archive checkpoint csv graph_def json npy saved_model text_proto)
  headrace_fuzzer(${parser} formats)
endforeach()
headrace_fuzzer(log observe runtime)

# The fast tokenisers alone, since the rest of the kernels' folder is not built with the sanitisers.
set(kernels ${PROJECT_SOURCE_DIR}/src/kernels)
file(GLOB fast_tokenizers CONFIGURE_DEPENDS ${kernels}/tokenizers/fast_*.cpp)
headrace_fuzzer(tokenizers)
target_sources(fuzz_tokenizers PRIVATE ${fast_tokenizers}
  ${kernels}/tokenizers/flat_model.cpp ${kernels}/tokenizers/pieces.cpp ${kernels}/interrupts.cpp
  ${kernels}/results.cpp ${kernels}/support.cpp ${kernels}/text/unicode_versions.cpp)
target_link_libraries(fuzz_tokenizers PRIVATE ICU::uc)
target_compile_options(fuzz_tokenizers PRIVATE -fsanitize=fuzzer-no-link)

# The server's readers, without its models and sockets.
set(serve ${PROJECT_SOURCE_DIR}/src/serve)
file(GLOB serve_codecs CONFIGURE_DEPENDS ${serve}/codecs/*.cpp)
list(FILTER serve_codecs EXCLUDE REGEX "/signature_defs[.]cpp$")
foreach(fuzzer request connection)
  headrace_fuzzer(${fuzzer} formats)
  target_sources(fuzz_${fuzzer} PRIVATE ${serve}/status.cpp)
  target_compile_options(fuzz_${fuzzer} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
target_sources(fuzz_request PRIVATE ${serve_codecs})
target_include_directories(fuzz_request PRIVATE ${PROJECT_BINARY_DIR}/generated)
target_sources(fuzz_connection PRIVATE
  ${serve}/wire/exchange.cpp ${serve}/wire/grpc.cpp ${serve}/wire/http.cpp)
target_link_libraries(fuzz_connection PRIVATE PkgConfig::NGHTTP2)

# The engine without its compiler, for which lowering.cpp stands in.
file(GLOB_RECURSE engine_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/engine/*.cpp)
list(FILTER engine_sources EXCLUDE REGEX "/engine/(plan/.*|stages/stage_weights|compiler|environment)[.]cpp$")
headrace_fuzzer(lowering formats ir runtime kernels reference lower observe)
target_sources(fuzz_lowering PRIVATE ${engine_sources}
  ${PROJECT_SOURCE_DIR}/src/passes/independent_rows.cpp ${PROJECT_SOURCE_DIR}/src/passes/region.cpp)
target_compile_options(fuzz_lowering PRIVATE -fsanitize=fuzzer-no-link)

# Lowering is much code, little of it hot: optimising it would only slow the build.
headrace_precompile(fuzz_headers "-O0;-fsanitize=${HEADRACE_SANITIZE},fuzzer-no-link"
                    ${HEADRACE_COMMON_HEADERS})
foreach(target hr_ir hr_reference hr_lower fuzz_lowering fuzz_request fuzz_connection fuzz_tokenizers)
  target_compile_options(${target} PRIVATE -O0)
  target_precompile_headers(${target} REUSE_FROM fuzz_headers)
endforeach()
file(GLOB families CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/lower/ops/*.cpp)
set_property(SOURCE ${families} TARGET_DIRECTORY hr_lower APPEND PROPERTY COMPILE_OPTIONS -O0)
