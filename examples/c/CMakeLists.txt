cmake_minimum_required(VERSION 3.25)
project(score LANGUAGES C)

find_package(headrace 0.1 REQUIRED)
add_executable(score score.c)
target_link_libraries(score PRIVATE headrace::tensorflow)
