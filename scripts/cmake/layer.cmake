string(TOLOWER ${CMAKE_SYSTEM_NAME} TOWLINE_PLATFORM)
if(NOT TOWLINE_PLATFORM MATCHES "^(linux|windows)$")
  message(FATAL_ERROR "towline runs on Linux and Windows, not on ${CMAKE_SYSTEM_NAME}")
endif()

# Replaces the files in the variable `sources` by one that includes them all, so that the standard library's headers
# are read once. Clang's analyzer looks into included sources only from a file called UnifiedSource*.
function(towline_unify sources suffix)
  if(NOT ${sources})
    return()
  endif()
  list(TRANSFORM ${sources} REPLACE ".+" "#include \"\\0\"  // NOLINT(bugprone-suspicious-include)\n" OUTPUT_VARIABLE lines)
  string(JOIN "" text ${lines})
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource${suffix}.cpp)
  file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
  set(${sources} ${unit} PARENT_SCOPE)
endfunction()

# The files of a folder. Of x_linux.cpp and x_windows.cpp, only this platform's is taken.
macro(towline_glob portable native folder)
  file(GLOB ${portable} CONFIGURE_DEPENDS ${folder}/*.cpp)
  file(GLOB ${native} CONFIGURE_DEPENDS ${folder}/*_${TOWLINE_PLATFORM}.cpp)
  list(FILTER ${portable} EXCLUDE REGEX "_(linux|windows)\\.cpp$")
endmacro()

# What is compiled for a folder.
function(towline_sources result folder)
  towline_glob(portable native ${folder})
  if(TOWLINE_UNIFIED)
    towline_unify(portable "")
    towline_unify(native _${TOWLINE_PLATFORM})
  endif()
  set(${result} ${portable} ${native} PARENT_SCOPE)
endfunction()

function(towline_strict target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion
                                           -Wnon-virtual-dtor -Woverloaded-virtual)
  set_target_properties(${target} PROPERTIES COMPILE_WARNING_AS_ERROR ${TOWLINE_WERROR})
endfunction()

# Makes the current folder the library towline_NAME. Further arguments go to target_link_libraries.
function(towline_layer name)
  if(TOWLINE_MERGED)
    add_library(towline_${name} ALIAS towline_merged)
    list(FILTER ARGN INCLUDE REGEX "::")  # the libraries that are not layers
    target_link_libraries(towline_merged PUBLIC ${ARGN})
    return()
  endif()
  towline_sources(sources ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(towline_${name} STATIC ${sources})
  target_include_directories(towline_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(towline_${name} ${ARGN})
  towline_strict(towline_${name})
endfunction()
