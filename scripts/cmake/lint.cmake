# Compile commands for scripts/lint; nothing builds them. clang-tidy spends most of its time in the libraries' headers,
# so it gets the source in as few units as keep two cores busy.
file(GLOB native CONFIGURE_DEPENDS tls/*_${TOWLINE_PLATFORM}.cpp proxy/*/*_${TOWLINE_PLATFORM}.cpp)
file(GLOB lower CONFIGURE_DEPENDS config/*.cpp tls/*.cpp proxy/*/*.cpp proxy/tunnel/*/*.cpp)
file(GLOB upper CONFIGURE_DEPENDS proxy/admin/*.cpp proxy/cluster/*.cpp proxy/cli/*.cpp proxy/kube/*.cpp
     proxy/server/*.cpp proxy/service/*.cpp)
list(REMOVE_ITEM lower ${upper})
foreach(part lower upper)
  list(FILTER ${part} EXCLUDE REGEX "_(linux|windows)\\.cpp$")
  towline_unify(${part} _${part})
endforeach()
towline_unify(native _${TOWLINE_PLATFORM})

add_library(lint-units OBJECT EXCLUDE_FROM_ALL ${lower} ${upper} ${native})
target_link_libraries(lint-units PRIVATE towline_server CLI11::CLI11 libuv::libuv llhttp::llhttp spdlog::spdlog
                                         tomlplusplus::tomlplusplus utf8::utf8 yaml::yaml)
target_compile_definitions(lint-units PRIVATE TOWLINE_VERSION="")
