find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# Lists the commands: commands/NAME.cpp defines NAME_command.
file(GLOB command_files CONFIGURE_DEPENDS commands/*.cpp)
set(commands "")
foreach(file IN LISTS command_files)
  get_filename_component(command ${file} NAME_WE)
  string(APPEND commands "HR_COMMAND(${command})\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cli/commands.inc CONTENT "${commands}")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(headrace_cli ${sources} ${command_files})
set_target_properties(headrace_cli PROPERTIES OUTPUT_NAME headrace)
target_include_directories(headrace_cli PRIVATE
  ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(headrace_cli PRIVATE
  headrace hr_hotspots hr_serve fmt::fmt Threads::Threads CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_DEFINITIONS HEADRACE_VERSION="${PROJECT_VERSION}")
