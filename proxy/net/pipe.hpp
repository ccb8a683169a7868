#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "proxy/net/fast_path.hpp"

namespace towline::net {

// A kernel buffer that moves bytes from one socket to another without copying them. FastPath::splice_from empties it.
class Pipe {
 public:
  static constexpr std::size_t kCapacity = std::size_t{1024} * 1024;  // if the system allows it

  // Whether this platform has splice.
  static bool available();
  // Null when there is no descriptor for one, or no quota for one that is large enough to beat copying.
  static std::unique_ptr<Pipe> open();

  virtual ~Pipe() = default;
  // Splices up to `limit` bytes from `source` into this pipe, which must be empty. False if nothing moved; only
  // Socket::read can tell why.
  virtual bool fill(FastPath& source, std::size_t limit) = 0;
  // Appends up to `limit` bytes from the front of `source`, without consuming them. Returns zero if this pipe is full;
  // its capacity is counted in packets, not bytes.
  virtual std::size_t tee(const Pipe& source, std::size_t limit) = 0;
  // Moves bytes from the front of the pipe into `buffer`, and returns the count.
  virtual std::size_t read(std::span<char> buffer) = 0;
  virtual void discard(std::size_t count) = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;
};

}  // namespace towline::net
