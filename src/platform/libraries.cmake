target_link_libraries(hr_platform PRIVATE ${CMAKE_DL_LIBS})
