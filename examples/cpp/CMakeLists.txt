cmake_minimum_required(VERSION 3.25)
project(score LANGUAGES CXX)

find_package(headrace 0.1 REQUIRED)
add_executable(score score.cpp)
target_link_libraries(score PRIVATE headrace::headrace)
