#include "tls/client_hello.hpp"

#include <doctest/doctest.h>

#include <string>

using towline::tls::HelloInspector;
using State = HelloInspector::State;

namespace {

std::string number(std::size_t value, unsigned bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(value >> (8 * bytes));
  return out;
}

std::string message(std::size_t size) {
  return "\x01" + number(size - 4, 3) + std::string(size - 4, 'x');
}

std::string records(const std::string& payload, std::size_t each = 16384) {
  std::string out;
  for (std::size_t at = 0; at < payload.size(); at += each) {
    const auto part = payload.substr(at, each);
    out += "\x16\x03\x01" + number(part.size(), 2) + part;
  }
  return out;
}

State scan(const std::string& bytes) {
  HelloInspector scanner;
  scanner.scan(bytes);
  return scanner.state();
}

}  // namespace

TEST_CASE("a hello is complete at its last byte, however it is split") {
  for (const std::size_t each : {1U, 3U, 100U, 16384U}) {
    const auto bytes = records(message(300), each);
    HelloInspector scanner;
    CHECK(scanner.state() == State::silent);
    for (const char& byte : bytes) {
      scanner.scan({&byte, 1});
      REQUIRE(scanner.state() == (&byte == &bytes.back() ? State::complete : State::partial));
    }
    CHECK(scan(bytes + "\x14") == State::followed);
  }
}

TEST_CASE("a hello has at most 16 KiB") {
  CHECK(scan(records(message(16384))) == State::complete);
  CHECK(scan(records(message(16385))) == State::other_tls);
}

TEST_CASE("what is not one hello") {
  CHECK(scan("GET / HTTP/1.1\r\n") == State::not_tls);
  CHECK(scan("\x16\x02") == State::not_tls);
  CHECK(scan("\x16\x03\x01" + number(0, 2)) == State::not_tls);
  CHECK(scan("\x16\x03\x01" + number(16385, 2)) == State::not_tls);
  CHECK(scan(records("\x02" + message(50))) == State::not_tls);
  CHECK(scan(records(message(50) + "more in the same record")) == State::other_tls);
  CHECK(scan(records(message(50).substr(0, 20)) + "\x17\x03\x03") == State::other_tls);
}
