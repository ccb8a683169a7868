#include <doctest/doctest.h>

#include "proxy/net/tcp/listener.hpp"
#include "proxy/os/win32_windows.hpp"
#include "proxy/service/system_service_windows.hpp"

using namespace towline;

TEST_CASE("a command line splits into the arguments that it was made from") {
  const std::vector<std::string> arguments{
      R"(C:\Program Files\t.exe)", "", R"(a "b" c)", R"(ends in \)", R"(\\"x\y)", "a&b", "\u65e5\u672c \U0001F600"};
  CHECK(win32::split_command_line(win32::wide(win32::command_line(arguments))) == arguments);
}

TEST_CASE("error 10013 explains reserved port ranges") {
  const auto advice = net::Listener::advice(Error::from_system(10013), {.port = 6443}, "--bind");
  CHECK(advice.contains("show excludedportrange"));
  CHECK(advice.contains("set dynamicport tcp start=49152"));
  CHECK(!advice.contains("net stop"));
}

TEST_CASE("a service's SID is the one that Windows gives it") {
  CHECK(service::system_service::sid_of("TrustedInstaller") ==
        "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464");
}
