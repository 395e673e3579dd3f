include_guard()

# Lets the sources of `target` include "NAME.inc", the text of the project's `file` as a string.
function(headrace_embed_as target file name)
  set(source ${PROJECT_SOURCE_DIR}/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(READ ${source} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${name}.inc
       CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)
endfunction()

# The same for files FOLDER/FILE of src/, under those names.
function(headrace_embed target)
  foreach(file IN LISTS ARGN)
    headrace_embed_as(${target} src/${file} ${file})
  endforeach()
endfunction()
