#include "tls/client_hello.hpp"

#include "proxy/base/bytes.hpp"

// RFC 8446: a record is type, version (2 bytes) and length (2); a handshake message is type and length (3).
namespace towline::tls {
namespace {

constexpr std::uint8_t kRecordHeaderSize = 5;
constexpr std::uint32_t kMessageHeaderSize = 4;
constexpr std::uint8_t kHandshake = 22;
constexpr std::uint8_t kClientHello = 1;
constexpr std::uint32_t kMaxRecord = 16384;

constexpr std::uint16_t kServerName = 0;

// The host name in a server_name extension (RFC 6066): a list, whose first entry is a kind and a name.
std::string_view host_name_in(std::string_view extension) {
  ByteReader list(ByteReader(extension).counted<std::uint16_t>());
  return list.number<std::uint8_t>() == 0 ? list.counted<std::uint16_t>() : "";
}

// The server's name, which may be empty; nullopt if the fields are inconsistent.
std::optional<std::string> read_body(std::string_view bytes) {
  ByteReader body(bytes);
  const bool version = body.number<std::uint16_t>() >> 8U == 3;
  body.take(32);  // skip the `random` field
  const bool session = body.counted<std::uint8_t>().size() <= 32;
  const auto suites = body.counted<std::uint16_t>().size();
  const bool compression = !body.counted<std::uint8_t>().empty();
  ByteReader extensions(body.rest().empty() ? "" : body.counted<std::uint16_t>());
  std::string_view name;
  while (extensions.ok() && !extensions.rest().empty()) {
    const auto type = extensions.number<std::uint16_t>();
    const auto content = extensions.counted<std::uint16_t>();
    if (type == kServerName) name = host_name_in(content);
  }
  const bool valid = version && session && suites > 0 && suites % 2 == 0 && compression && extensions.ok() &&
                     body.ok() && body.rest().empty();
  return valid ? std::optional<std::string>(name) : std::nullopt;
}

}  // namespace

void HelloInspector::scan(std::span<const char> bytes) {
  for (const char c : bytes) {
    if (state_ == State::complete) state_ = State::followed;
    if (!undecided()) return;
    const auto byte = static_cast<std::uint8_t>(c);
    state_ = header_seen_ < kRecordHeaderSize ? take_header_byte(byte) : take_message_byte(byte);
  }
}

HelloInspector::State HelloInspector::take_header_byte(std::uint8_t byte) {
  const auto require = [this](bool valid) { return valid ? State::partial : misframed(); };
  switch (header_seen_++) {
    case 0:
      return require(byte == kHandshake);
    case 1:
      return require(byte == 3);
    case 2:
      return require(byte <= 4);
    case 3:
      record_left_ = std::uint32_t{byte} << 8U;
      return State::partial;
    default:
      record_left_ |= byte;
      return require(record_left_ > 0 && record_left_ <= kMaxRecord);
  }
}

HelloInspector::State HelloInspector::take_message_byte(std::uint8_t byte) {
  if (message_seen_ == 0 && byte != kClientHello) return State::not_tls;
  if (message_seen_ > 0 && message_seen_ < kMessageHeaderSize) body_size_ = (body_size_ << 8U) | byte;
  ++message_seen_;
  if (--record_left_ == 0) header_seen_ = 0;
  if (message_seen_ < kMessageHeaderSize) return State::partial;
  if (kMessageHeaderSize + body_size_ > kMaxHello) return State::other_tls;
  if (message_seen_ < kMessageHeaderSize + body_size_) return State::partial;
  return record_left_ == 0 ? State::complete : State::other_tls;
}

std::optional<std::string> server_name_in_hello(std::string_view bytes) {
  HelloInspector scanner;
  ByteReader records(bytes);
  std::string message;
  while (scanner.undecided() && records.ok()) {
    const auto start = records.rest();
    records.take(kRecordHeaderSize - 2);
    message += records.counted<std::uint16_t>();
    scanner.scan(start.substr(0, start.size() - records.rest().size()));
  }
  if (scanner.state() != HelloInspector::State::complete || message.size() < kMessageHeaderSize) return std::nullopt;
  return read_body(std::string_view(message).substr(kMessageHeaderSize));
}

}  // namespace towline::tls
