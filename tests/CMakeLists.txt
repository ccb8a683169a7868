towline_sources(unit_sources ${CMAKE_CURRENT_SOURCE_DIR}/unit)
add_executable(unit-tests unit_main.cpp ${unit_sources})
target_link_libraries(unit-tests PRIVATE towline_server towline_wsl_doctor doctest::doctest)
target_compile_definitions(unit-tests PRIVATE TOWLINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(unit-tests PRIVATE -O1)  # builds much faster

configure_file(.clang-tidy .clang-tidy COPYONLY)  # for the unified source

# For the linter. scripts/fuzz builds them, with clang.
file(GLOB fuzzers fuzz/*.cpp)
add_library(fuzzers OBJECT ${fuzzers})
target_link_libraries(fuzzers PRIVATE towline_server towline_doctor doctest::doctest)

add_custom_target(test-programs DEPENDS towline unit-tests)

if(WIN32)
  add_executable(stand-in windows/stand_in_windows.cpp)
  target_link_libraries(stand-in PRIVATE towline_event ws2_32 crypt32)
  add_dependencies(test-programs stand-in)
else()
  # For perf/run.
  add_library(hello-first MODULE ../perf/hello_first.cpp)
  set_target_properties(hello-first PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(hello-first PRIVATE ${CMAKE_DL_LIBS})
  target_compile_options(hello-first PRIVATE -fPIC)  # after the hardening's -fPIE
  towline_strict(hello-first)
endif()
