find_package(nlohmann_json REQUIRED)

# `make test-arm` runs the corpus through this program. No other build needs it.
add_executable(run_models run_models.cpp)
if(NOT CMAKE_CROSSCOMPILING)
  set_target_properties(run_models PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
target_include_directories(run_models PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(run_models PRIVATE headrace fmt::fmt GTest::gtest nlohmann_json::nlohmann_json)
headrace_tune(run_models TEST)
