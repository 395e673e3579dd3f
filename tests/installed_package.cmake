# Installs the build, then builds and runs the C++ example and the program against that copy.
set(scratch ${BUILD}/installed_package)
file(REMOVE_RECURSE ${scratch})

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ERROR_VARIABLE output RESULT_VARIABLE status)
  if(status)
    message(FATAL_ERROR "${ARGN} gave ${status}:\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --component cpp --prefix ${scratch}/prefix)
run(${CMAKE_COMMAND} -S ${SOURCE}/examples/cpp -B ${scratch}/example -G Ninja
    -DCMAKE_PREFIX_PATH=${scratch}/prefix -DCMAKE_CXX_COMPILER=${COMPILER})
run(${CMAKE_COMMAND} --build ${scratch}/example)
run(${scratch}/example/score ${SOURCE}/examples/cpp/linear.pbtxt 1 2 3)
if(NOT output STREQUAL "y = 4.5\n")
  message(FATAL_ERROR "The example printed:\n${output}")
endif()
run(${scratch}/prefix/bin/headrace show ${SOURCE}/examples/cpp/linear.pbtxt)
file(REMOVE_RECURSE ${scratch})
