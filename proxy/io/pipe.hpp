#pragma once

#include <cstddef>
#include <memory>

#include "proxy/io/socket.hpp"

namespace towline::io {

// A kernel buffer that moves bytes from one socket to another without copying them.
class Pipe {
 public:
  // Whether this platform has splice.
  static bool available();
  // Null when there is no descriptor for one, or no quota for one that is large enough to beat copying.
  static std::unique_ptr<Pipe> open();

  virtual ~Pipe() = default;
  // The pipe must be empty. False when nothing moved; only Socket::read can tell why.
  virtual bool fill(Socket& source) = 0;
  virtual Transfer drain(Socket& sink) = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;
};

}  // namespace towline::io
