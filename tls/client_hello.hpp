#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "proxy/base/conversion.hpp"

namespace towline::tls {

// Tells whether a client's first bytes are exactly one ClientHello, however they are split into segments and records.
// It follows only the framing, and stores none of the bytes.
class HelloInspector {
 public:
  static constexpr std::size_t kMaxHello = std::size_t{16} * 1024;

  enum class State : std::uint8_t {
    silent,     // no byte yet
    partial,    // the start of a ClientHello
    complete,   // one ClientHello, and nothing else
    followed,   // one ClientHello, and then more
    other_tls,  // starts like a ClientHello, but is too large or badly framed
    not_tls,
  };

  void scan(std::span<const char> bytes);
  [[nodiscard]] State state() const { return state_; }
  // Whether more bytes are needed to decide: so far there is nothing, or only part of a ClientHello.
  [[nodiscard]] bool undecided() const { return state_ == State::silent || state_ == State::partial; }

 private:
  template <class>
  friend struct upgrade::Conversion;

  State take_header_byte(std::uint8_t byte);
  State take_message_byte(std::uint8_t byte);
  [[nodiscard]] State misframed() const { return message_seen_ == 0 ? State::not_tls : State::other_tls; }

  State state_ = State::silent;
  std::uint8_t header_seen_ = 0;
  std::uint32_t record_left_ = 0;
  std::uint32_t message_seen_ = 0;
  std::uint32_t body_size_ = 0;
};

// The name that the ClientHello at the start of `bytes` asks for, which is empty if it asks for none. Returns nullopt
// unless the hello is whole and its fields are consistent. HelloInspector checks only the framing.
std::optional<std::string> server_name_in_hello(std::string_view bytes);

inline bool starts_with_valid_hello(std::string_view bytes) {
  return server_name_in_hello(bytes).has_value();
}

}  // namespace towline::tls
