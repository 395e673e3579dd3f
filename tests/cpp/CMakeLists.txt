if(NOT HEADRACE_TESTS)
  return()
endif()
find_package(GTest REQUIRED)

# One program for each folder of tests.
file(GLOB suites CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM suites CMakeLists.txt)
foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(test_${suite} ${sources})
  target_include_directories(test_${suite} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(test_${suite} PRIVATE headrace fmt::fmt GTest::gtest_main)
  headrace_tune(test_${suite} TEST)
  include(${suite}/libraries.cmake OPTIONAL)
  add_test(NAME ${suite} COMMAND test_${suite})
endforeach()

# `make test-emulated` runs the same narrow products as the compiler's tests, on other CPUs.
add_executable(write_emulated_cases EXCLUDE_FROM_ALL
               ../emulated/write_cases.cpp compiler/narrow_cases.cpp)
target_include_directories(write_emulated_cases PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(write_emulated_cases PRIVATE headrace fmt::fmt)
headrace_tune(write_emulated_cases COLD)

add_subdirectory(../arm ${PROJECT_BINARY_DIR}/tests/arm)
