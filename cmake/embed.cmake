include_guard()

# Lets the sources of `target` include "FOLDER/FILE.inc", the text of src/FOLDER/FILE as a string.
function(headrace_embed target)
  foreach(file IN LISTS ARGN)
    set(source ${PROJECT_SOURCE_DIR}/src/${file})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
    file(READ ${source} text)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${file}.inc
         CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()
