towline_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
add_executable(towline ${sources})
target_link_libraries(towline PRIVATE towline_server towline_cluster CLI11::CLI11)
target_compile_definitions(towline PRIVATE TOWLINE_VERSION="${PROJECT_VERSION}")
towline_strict(towline)
if(NOT WIN32)
  add_custom_command(TARGET towline POST_BUILD COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:towline>
                     -DPAGE=${PROJECT_BINARY_DIR}/towline.1 -P ${PROJECT_SOURCE_DIR}/scripts/cmake/man_page.cmake)
endif()
