#pragma once

#include <string>

#include "proxy/net/socket.hpp"

namespace towline::net {

// Bytes waiting to be written to a socket. A complete flush frees the memory.
class WriteBuffer {
 public:
  void reserve(std::size_t count) { bytes_.reserve(count); }
  void append(std::string_view bytes) { bytes_.append(bytes); }
  [[nodiscard]] std::size_t size() const { return bytes_.size() - flushed_; }

  // Writes the bytes, and returns false while the socket is full. If the socket has failed, they are dropped.
  bool flush(Socket& socket) {
    while (size() > 0) {
      const auto result = socket.write(std::span(bytes_).subspan(flushed_));
      if (result.status == IoResult::blocked) return false;
      if (result.status == IoResult::failed) break;
      flushed_ += result.bytes;
    }
    std::string().swap(bytes_);
    flushed_ = 0;
    return true;
  }

 private:
  std::string bytes_;
  std::size_t flushed_ = 0;
};

}  // namespace towline::net
