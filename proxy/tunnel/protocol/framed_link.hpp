#pragma once

#include <memory>
#include <string>

#include "proxy/net/socket.hpp"
#include "proxy/tunnel/protocol/frames.hpp"

namespace towline::tunnel {

// A link while it carries a preamble or frames.
class FramedLink {
 public:
  // Nothing while more must arrive; otherwise why the link is of no more use.
  template <class T>
  using Received = std::expected<std::optional<T>, std::string>;

  // `start` has been read from the socket already.
  explicit FramedLink(std::unique_ptr<net::Socket> socket = nullptr, std::string start = {})
      : socket_(std::move(socket)), in_(std::move(start)) {}

  // It reads no further, since payload may follow.
  Received<Preamble> read_preamble();
  Received<Frame> read_frame();

  void send(std::string_view bytes) { out_ += bytes; }
  void send(const Frame& frame) { encode(frame, out_); }
  // False when the other end has left too much unread.
  bool flush();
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
