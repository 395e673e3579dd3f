include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
find_package(OpenSSL REQUIRED GLOBAL)
find_package(ZLIB REQUIRED GLOBAL)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET GLOBAL libnghttp2)
target_link_libraries(hr_serve PUBLIC OpenSSL::SSL PkgConfig::NGHTTP2 ZLIB::ZLIB)
target_include_directories(hr_serve SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/api/open_inference_rest.cpp PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}")
headrace_embed(hr_serve serve/codecs/services.txt serve/monitor/dashboard.js)
