find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(SNAPPY REQUIRED IMPORTED_TARGET GLOBAL snappy)
pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET GLOBAL libarchive)
pkg_check_modules(NETTLE REQUIRED IMPORTED_TARGET GLOBAL nettle)
find_package(ZLIB REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
target_include_directories(hr_formats SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR} ${RAPIDJSON_INCLUDE_DIR})
target_link_libraries(hr_formats PRIVATE PkgConfig::ISAL PkgConfig::SNAPPY ZLIB::ZLIB
                      PkgConfig::ARCHIVE PkgConfig::NETTLE)

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
headrace_embed_as(hr_formats python/headrace/_keras/export.py formats/keras_export.py)

# Every load spends its time here, so a build with no flags of its own optimises these.
set_source_files_properties(
  ${CMAKE_CURRENT_LIST_DIR}/proto/wire.cpp ${CMAKE_CURRENT_LIST_DIR}/models/graph_def.cpp
  ${CMAKE_CURRENT_LIST_DIR}/models/tensor_proto.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:None>:-O2>)
