#pragma once

#include "proxy/net/socket.hpp"

namespace towline::net {

class Pipe;

// Optional socket operations that let the pump splice and save system calls. The pump is correct without them.
class FastPath {
 public:
  [[nodiscard]] virtual bool can_splice_into() const = 0;
  [[nodiscard]] virtual bool can_splice_from() const = 0;
  // Moves up to `limit` bytes from the socket into a pipe. If none move, Socket::read() tells why.
  virtual IoResult splice_into(int pipe, std::size_t limit) = 0;
  // Moves up to `limit` bytes from a pipe into the socket.
  virtual IoResult splice_from(Pipe& pipe, std::size_t limit) = 0;

  // How many bytes the socket is known to take at most, before it blocks.
  virtual std::size_t writable() { return SIZE_MAX; }
  // Whether reading now could be a large transfer.
  [[nodiscard]] virtual bool may_have_bulk() const { return can_splice_into(); }
  // Whether it is known that the next read() finds the end.
  [[nodiscard]] virtual bool at_end() const { return false; }
  // Says that shutdown_write() follows the next write at once, so that those bytes can share a packet with the FIN.
  virtual void expect_end() {}

 protected:
  ~FastPath() = default;
};

}  // namespace towline::net
