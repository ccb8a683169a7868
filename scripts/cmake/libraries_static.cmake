# The libraries of a static program. scripts/build-libraries fills TOWLINE_STATIC_LIBRARIES with the compiled ones, and
# with the headers of those that need no more.
foreach(name libuv::libuv fmt::fmt spdlog::spdlog CLI11::CLI11 tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json
             doctest::doctest OpenSSL::SSL OpenSSL::Crypto yaml::yaml wslay::wslay ZLIB::ZLIB utf8::utf8)
  add_library(${name} INTERFACE IMPORTED)
  target_include_directories(${name} INTERFACE ${TOWLINE_STATIC_LIBRARIES}/include)
endforeach()
set(archives ${TOWLINE_STATIC_LIBRARIES}/lib)
target_link_libraries(libuv::libuv INTERFACE ${archives}/libuv.a)
target_link_libraries(OpenSSL::Crypto INTERFACE ${archives}/libcrypto.a)
target_link_libraries(OpenSSL::SSL INTERFACE ${archives}/libssl.a OpenSSL::Crypto)
target_link_libraries(fmt::fmt INTERFACE ${archives}/libfmt.a)
target_link_libraries(yaml::yaml INTERFACE ${archives}/libyaml.a)
target_link_libraries(wslay::wslay INTERFACE ${archives}/libwslay.a)
target_link_libraries(ZLIB::ZLIB INTERFACE ${archives}/libz.a)
target_compile_definitions(yaml::yaml INTERFACE YAML_DECLARE_STATIC)
target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
add_link_options($<IF:$<BOOL:${WIN32}>,-static,-static-pie> $<$<CONFIG:Release>:-s>)

if(WIN32)
  target_link_libraries(libuv::libuv INTERFACE ws2_32 iphlpapi psapi userenv dbghelp ole32 oleaut32 uuid ntdll)
  target_link_libraries(OpenSSL::Crypto INTERFACE ws2_32 crypt32)
  target_link_libraries(wslay::wslay INTERFACE ws2_32)
  target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_WCHAR_FILENAMES)
  add_compile_definitions(_WIN32_WINNT=0x0A00 NTDDI_VERSION=0x0A000003 WIN32_LEAN_AND_MEAN UNICODE NOGDI
                          CERT_CHAIN_PARA_HAS_EXTRA_FIELDS)
  include(${CMAKE_CURRENT_LIST_DIR}/resources.cmake)
endif()
