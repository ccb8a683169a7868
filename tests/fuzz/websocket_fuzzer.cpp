#include <cstdlib>

#include "proxy/http/websocket.hpp"

namespace {

using towline::net::IoResult;

// Gives its bytes a few at a time, and then ends. It drops what is written.
class ScriptedSocket final : public towline::net::Socket {
 public:
  ScriptedSocket(std::string_view bytes, std::size_t piece_size) : rest_(bytes), piece_size_(piece_size) {}

  IoResult read(std::span<char> buffer) override {
    const auto count = rest_.copy(buffer.data(), std::min(buffer.size(), piece_size_));
    rest_.remove_prefix(count);
    return {.status = count > 0 ? IoResult::moved : IoResult::ended, .bytes = count};
  }
  IoResult write(std::span<const char> bytes) override { return {.status = IoResult::moved, .bytes = bytes.size()}; }
  void shutdown_write() override {}
  [[nodiscard]] std::size_t unsent() const override { return 0; }
  void yield() override {}

 private:
  void apply_linger(bool /*reset*/) override {}

  std::string_view rest_;
  std::size_t piece_size_;
};

// The payload, with a mark where each message starts.
std::string messages_in(std::string_view bytes, std::size_t piece_size) {
  ScriptedSocket socket(bytes, piece_size);
  towline::http::WebSocket websocket(socket, "");
  std::string messages;
  while (true) {
    const auto piece = websocket.receive();
    if (piece.status == IoResult::ended || piece.status == IoResult::failed) return messages;
    messages.append(piece.starts_message ? "|" : "").append(piece.bytes);
  }
}

}  // namespace

// The messages must not depend on how the bytes are split into segments.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-naming)
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (messages_in(bytes, size) != messages_in(bytes, 1)) std::abort();
  return 0;
}
