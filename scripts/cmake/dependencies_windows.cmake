# scripts/build-windows fills this prefix: the compiled libraries, and the headers of the libraries that need no more.
set(TOWLINE_WINDOWS_PREFIX "" CACHE PATH "The dependencies for Windows")
find_package(Threads REQUIRED)

foreach(name libuv::libuv fmt::fmt spdlog::spdlog CLI11::CLI11 tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json
             doctest::doctest OpenSSL::SSL OpenSSL::Crypto yaml::yaml wslay::wslay ZLIB::ZLIB utf8::utf8)
  add_library(${name} INTERFACE IMPORTED)
  target_include_directories(${name} INTERFACE ${TOWLINE_WINDOWS_PREFIX}/include)
endforeach()
target_link_libraries(libuv::libuv INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libuv.a ws2_32 iphlpapi psapi userenv dbghelp ole32 oleaut32 uuid ntdll)
target_link_libraries(OpenSSL::Crypto INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libcrypto.a ws2_32 crypt32)
target_link_libraries(OpenSSL::SSL INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libssl.a OpenSSL::Crypto)
target_link_libraries(fmt::fmt INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libfmt.a)
target_link_libraries(yaml::yaml INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libyaml.a)
target_link_libraries(wslay::wslay INTERFACE ${TOWLINE_WINDOWS_PREFIX}/lib/libwslay.a ws2_32)
target_link_libraries(ZLIB::ZLIB INTERFACE z)
target_compile_definitions(yaml::yaml INTERFACE YAML_DECLARE_STATIC)
target_compile_definitions(spdlog::spdlog INTERFACE SPDLOG_FMT_EXTERNAL SPDLOG_WCHAR_FILENAMES)

add_compile_definitions(_WIN32_WINNT=0x0A00 NTDDI_VERSION=0x0A000003 WIN32_LEAN_AND_MEAN UNICODE NOGDI
                        CERT_CHAIN_PARA_HAS_EXTRA_FIELDS)
add_link_options(-static $<$<CONFIG:Release>:-s>)
include(${CMAKE_CURRENT_LIST_DIR}/resources.cmake)
