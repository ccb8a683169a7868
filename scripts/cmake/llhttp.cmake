# Debian 12 and Ubuntu 24.04 have llhttp only as C sources, in the package node-llhttp.
if(TARGET llhttp::llhttp)
  return()
endif()
find_path(LLHTTP_SOURCES llhttp.c PATHS /usr/share/llhttp NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_path(LLHTTP_HEADERS llhttp.h PATHS /usr/share/include/llhttp ${LLHTTP_SOURCES} NO_DEFAULT_PATH REQUIRED)
add_library(llhttp STATIC ${LLHTTP_SOURCES}/llhttp.c ${LLHTTP_SOURCES}/api.c ${LLHTTP_SOURCES}/http.c)
target_include_directories(llhttp SYSTEM PUBLIC ${LLHTTP_HEADERS})
target_compile_options(llhttp PRIVATE -O1)  # builds much faster
add_library(llhttp::llhttp ALIAS llhttp)
