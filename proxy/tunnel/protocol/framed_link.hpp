#pragma once

#include <memory>
#include <string>

#include "proxy/net/socket.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// Buffered reading and writing of the preamble and frames on a link's socket.
class FramedLink {
 public:
  // A read's result: the value, nullopt if more bytes must arrive, or an error that says why the link is unusable.
  template <class T>
  using Received = std::expected<std::optional<T>, std::string>;

  // `start` holds bytes that the caller has already read from the socket.
  explicit FramedLink(std::unique_ptr<net::Socket> socket = nullptr, std::string start = {})
      : socket_(std::move(socket)), in_(std::move(start)) {}

  // Never reads past the preamble, since payload may follow it.
  Received<Preamble> read_preamble();
  // The bytes of a Data frame are valid until the next read.
  Received<Frame> read_frame();

  void send(std::string_view bytes) { out_ += bytes; }
  void send(const Frame& frame) { encode(frame, out_); }
  // Writes buffered output. Returns false when too much remains unsent because the peer is not reading.
  bool flush();
  [[nodiscard]] std::size_t unsent() const { return out_.size(); }
  // Sends what it can, and closes without a reset.
  void close_gracefully();

  [[nodiscard]] std::unique_ptr<net::Socket>& socket() { return socket_; }
  explicit operator bool() const { return socket_ != nullptr; }

 private:
  std::expected<bool, std::string> read_more(std::size_t limit);

  std::unique_ptr<net::Socket> socket_;
  std::string in_;
  std::string out_;
  std::size_t decoded_ = 0;
};

}  // namespace towline::tunnel
