# Links the same objects again, statically. scripts/package builds the libraries that the distribution has in no such
# form, and names their directory in TOWLINE_STATIC_LIBRARIES.
find_library(STATIC_LIBUV NAMES libuv_a.a libuv.a REQUIRED)
add_executable(towline-static EXCLUDE_FROM_ALL $<TARGET_OBJECTS:towline>)
set_target_properties(towline-static PROPERTIES LINKER_LANGUAGE CXX TOWLINE_STATIC ON)
target_link_options(towline-static PRIVATE -s -L${TOWLINE_STATIC_LIBRARIES})
foreach(layer cluster admin tunnel route target pump kube http tls io config)
  target_link_libraries(towline-static PRIVATE $<TARGET_FILE:towline_${layer}>)
endforeach()
target_link_libraries(towline-static PRIVATE llhttp::llhttp ${STATIC_LIBUV} ssl crypto yaml z wslay fmt)
add_dependencies(towline-static towline)
