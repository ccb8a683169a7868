cmake_minimum_required(VERSION 3.25)
project(towline VERSION 0.3.0 LANGUAGES C CXX)

option(TOWLINE_TESTS "Define the test programs (target: test-programs)" ON)
option(TOWLINE_UNIFIED "Compile each folder as one unit, which is faster from scratch" ON)
option(TOWLINE_MERGED "Compile all folders as three units, which is faster still, and takes 2.5 GB for each" OFF)
option(TOWLINE_WERROR "Make warnings errors, as CI does" OFF)
option(TOWLINE_HARDEN "Build with the flags of scripts/cmake/hardening.cmake; turn it off only to measure their cost" ON)
option(TOWLINE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TOWLINE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(TOWLINE_SANITIZE)
  # The vptr check needs a free descriptor, so it condemns sound objects in the tests that use them all up.
  add_compile_options(-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address,undefined)
elseif(TOWLINE_SANITIZE_THREADS)
  add_compile_options(-fsanitize=thread -g1)
  add_link_options(-fsanitize=thread)
endif()

include(GNUInstallDirs)
if(TOWLINE_HARDEN OR TOWLINE_STATIC_LIBRARIES)
  include(scripts/cmake/hardening.cmake)
endif()
include(scripts/cmake/layer.cmake)
include(scripts/cmake/dependencies_${TOWLINE_PLATFORM}.cmake)
include(scripts/cmake/llhttp.cmake)

# Lowest layer first. scripts/lint checks that includes point the same way.
file(STRINGS scripts/layers.txt TOWLINE_LAYERS)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS scripts/layers.txt)
# No byte of a stream passes through these, and they build in half the time this way.
set(TOWLINE_OFF_PATH config proxy/cluster proxy/cluster/rewrite proxy/cluster/distributions proxy/cluster/doctor
                     proxy/tunnel/enrolment proxy/admin proxy/service proxy/server proxy/cli)
set(TOWLINE_OFF_PATH_OPTIONS $<$<CONFIG:Release>:-O1> $<$<CONFIG:Debug>:-O0>)

if(TOWLINE_MERGED)
  include(scripts/cmake/merged.cmake)
endif()
foreach(layer ${TOWLINE_LAYERS})
  add_subdirectory(${layer})
  if(layer IN_LIST TOWLINE_OFF_PATH AND NOT TOWLINE_MERGED)
    get_directory_property(target DIRECTORY ${layer} BUILDSYSTEM_TARGETS)
    target_compile_options(${target} PRIVATE ${TOWLINE_OFF_PATH_OPTIONS})
  endif()
endforeach()
if(TOWLINE_STATIC_LIBRARIES)
  include(scripts/cmake/static.cmake)
endif()

if(TOWLINE_TESTS)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
endif()

install(TARGETS towline)
install(FILES README.md CHANGELOG.md SECURITY.md LICENSE TYPE DOC)
install(DIRECTORY docs config/examples TYPE DOC)
if(NOT WIN32)
  install(FILES ${PROJECT_BINARY_DIR}/towline.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
  install(FILES scripts/deploy/completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME towline)
endif()
