#include <doctest/doctest.h>

#include <ostream>

#include "config/ports.hpp"
#include "config/target.hpp"
#include "proxy/base/duration.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/base/text.hpp"

using namespace std::literals;
using namespace towline;
using namespace towline::config;

namespace {

IpAddress ip(std::string_view text) {
  return IpAddress::parse(text).value();
}

std::string target_text(std::string_view text) {
  const auto spec = parse_target(text);
  if (!spec) return "error: " + spec.error().what;
  const auto* host = std::get_if<HostTarget>(&*spec);
  return host != nullptr ? host->host + " " + std::to_string(host->port.value_or(0)) : name_of(*spec);
}

}  // namespace

TEST_CASE("durations") {
  CHECK(parse_duration("30s") == 30s);
  CHECK(parse_duration(" 500MS ") == 500ms);
  CHECK(parse_duration("1h30m") == 90min);
  CHECK(parse_duration("1.5 minutes") == 90s);
  CHECK(parse_duration("2d") == 48h);
  CHECK(parse_duration("0") == 0s);
  CHECK(parse_duration("0.0001s") == 1ms);
  for (const auto* bad :
       {"", "30", "-1s", "s", "1x", "1..5s", "1e9s", "366d", "99999999999999999999999s", "1s2", "1,5s"}) {
    CAPTURE(bad);
    CHECK_FALSE(parse_duration(bad).has_value());
  }
  CHECK(duration_text(90s) == "90s");
  CHECK(duration_text(2h) == "2h");
  CHECK(duration_text(1500ms) == "1500ms");
}

TEST_CASE("ports") {
  CHECK(parse_port_map(" 15201 : 5201 ")->listen == 15201);
  CHECK(parse_port_map("15201:5201")->target_port() == 5201);
  CHECK(parse_port_map("65535")->target_port() == 65535);
  for (const auto* bad : {"", "0", "65536", "-1", "1:", ":1", "1:2:3", "10.0.0.1:80", "http", "80.5"}) {
    CAPTURE(bad);
    CHECK_FALSE(parse_port_map(bad).has_value());
  }
}

TEST_CASE("targets as people write them") {
  CHECK(target_text("172.29.77.2") == "172.29.77.2 0");
  CHECK(target_text(" Controller.LAN:6443\u00a0") == "controller.lan 6443");
  CHECK(target_text("[FD00::0:1]:6443") == "fd00::1 6443");
  CHECK(target_text("[::1]") == "::1 0");
  CHECK(target_text("fd00::1") == "fd00::1 0");
  CHECK(target_text("[fe80::1%eth0]:22") == "fe80::1%eth0 22");
  CHECK(target_text("::ffff:10.0.0.1") == "10.0.0.1 0");
  CHECK(target_text("HTTPS://host:6443/") == "host 6443");
  CHECK(target_text("https://[::1]:6443/readyz?verbose") == "::1 6443");
  CHECK(target_text("https://host") == "host 443");
  CHECK(target_text("tcp://wsl:22") == "wsl 22");
  CHECK(target_text("tcp://agent") == "agent 0");
}

TEST_CASE("what is not a target") {
  for (const auto* bad : {"",           "10.0.0.256",  "10.0.1",     "010.0.0.1", "0x7f000001", "6443",
                          "host:",      "host:0",      ":6443",      "[::1",      "[::1]x",     "a b",
                          "a. b",       "a..b",        "-a",         "a;b",       "0.0.0.0",    "[::]:1",
                          "udp://a",    "10.0.0.0/24", "agent:6443", "Agent:x:1", "kube",       "kube:a",
                          "kube:a/b:1", "kube:a/b/c",  "kube:../b",  "kube:a/b?x"}) {
    CAPTURE(bad);
    CHECK(target_text(bad).starts_with("error: "));
  }
  CHECK(target_text("10.0.0.1\0x"sv).starts_with("error: "));
  CHECK_FALSE(target_text("https://admin:secret@host").contains("secret"));
}

TEST_CASE("networks") {
  const auto network = CidrRange::parse("192.168.1.77/23").value();
  CHECK(network.contains(ip("192.168.0.1")));
  CHECK(network.contains(ip("::ffff:192.168.1.255")));
  CHECK_FALSE(network.contains(ip("192.168.2.0")));
  CHECK(CidrRange::parse("::ffff:10.0.0.0/104") == CidrRange::parse("10.0.0.0/8"));
  CHECK(CidrRange::parse("10.0.0.1") == CidrRange::parse("10.0.0.1/32"));
  CHECK_FALSE(CidrRange::parse("0.0.0.0/0").value().contains(ip("fd00::1")));
  CHECK_FALSE(CidrRange::parse("::/0").value().contains(ip("10.0.0.1")));
  for (const auto* bad : {"10.0.0.0/33", "::/129", "10.0.0.0/", "10.0.0.0/8/8", "::ffff:1.2.3.4/8", "lan"}) {
    CAPTURE(bad);
    CHECK_FALSE(CidrRange::parse(bad).has_value());
  }
}

TEST_CASE("private addresses end where their ranges do") {
  for (const auto* text :
       {"127.255.0.1", "10.255.255.255", "172.16.0.0", "172.31.255.255", "192.168.0.1", "100.64.0.0", "100.127.255.255",
        "169.254.1.1", "::1", "fc00::1", "fdff::1", "febf::1", "::ffff:10.0.0.1"}) {
    CAPTURE(text);
    CHECK(ip(text).is_private());
  }
  for (const auto* text : {"11.0.0.0", "172.15.255.255", "172.32.0.0", "192.169.0.0", "100.63.255.255", "100.128.0.0",
                           "2001:db8::1", "fec0::1", "::ffff:203.0.113.1", "::2"}) {
    CAPTURE(text);
    CHECK_FALSE(ip(text).is_private());
  }
}

TEST_CASE("text is decoded as it was saved") {
  CHECK(decode_text("\xef\xbb\xbfx\r\ny\rz\n") == "x\ny\nz\n");
  CHECK(decode_text("\xff\xfex\0\xe9\0\r\0\n\0\x3d\xd8\x00\xde"sv) == "x\u00e9\n\U0001F600");
  CHECK(decode_text("\xfe\xff\0x\x20\xac"sv) == "x\u20ac");
  CHECK(decode_text("x\0y\0"sv) == "xy");
  CHECK(decode_text("\0x\0y"sv) == "xy");
  CHECK(decode_text("\xff\xfe\x3d\xd8x\0"sv) == "\ufffdx");
  CHECK(decode_text("caf\xe9") == "caf\u00e9");
  CHECK(decode_text("").empty());
}

TEST_CASE("printable text cannot forge a line or drive a terminal") {
  CHECK(printable("a\nb\x1b[2J\x7f") == R"(a\x0ab\x1b[2J\x7f)");
  CHECK(printable("\u009b\xff\xc2") == R"(\xc2\x9b\xff\xc2)");
  CHECK(printable("\u00e9\u65e5") == "\u00e9\u65e5");
  CHECK(quote(std::string(1000, 'x')).size() < 100);
}

TEST_CASE("suggestions are near misses only") {
  const std::vector<std::string> keys{"to", "ports", "hold", "idle_timeout"};
  CHECK(suggestion("port", keys).contains("ports"));
  CHECK(suggestion("hodl", keys).contains("hold"));
  CHECK(suggestion("Idle-Timeout", keys).contains("idle_timeout"));
  CHECK(suggestion("colour", keys).empty());
}
