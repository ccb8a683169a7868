find_package(doctest REQUIRED)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests ${unit_sources})
target_link_libraries(unit-tests PRIVATE towline_route doctest::doctest)
target_compile_options(unit-tests PRIVATE -O1)  # builds much faster

add_custom_target(test-programs DEPENDS towline unit-tests)
