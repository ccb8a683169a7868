# Gives a Windows program its version resource and its manifest.
enable_language(RC)

function(towline_resources program description)
  set(manifest ${PROJECT_SOURCE_DIR}/scripts/deploy/towline.manifest)
  configure_file(${PROJECT_SOURCE_DIR}/scripts/deploy/towline.rc.in ${program}.rc @ONLY)
  set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/${program}.rc PROPERTIES OBJECT_DEPENDS ${manifest})
  target_sources(${program} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${program}.rc)
endfunction()
