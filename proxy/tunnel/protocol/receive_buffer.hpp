#pragma once

#include <span>
#include <string_view>

#include "proxy/tunnel/protocol/stream_buffer.hpp"

namespace towline::tunnel {

// What one stream holds of the bytes that it has received: those that came in Data frames and wait to be read, and
// those of the last read, which its user may be unable to write. Both count against the pool.
class ReceiveBuffer {
 public:
  explicit ReceiveBuffer(PayloadPool& pool) : pool_(pool), unread_(pool) {}
  ReceiveBuffer(const ReceiveBuffer&) = delete;
  ReceiveBuffer& operator=(const ReceiveBuffer&) = delete;
  ~ReceiveBuffer() { record_last_read(0); }

  // Returns false when out of memory.
  [[nodiscard]] bool append(std::string_view bytes);
  // Moves bytes from the front into `into`, and returns the count.
  std::size_t read(std::span<char> into);
  // A user reads again only when it has passed the last bytes on.
  void record_last_read(std::size_t count);
  void clear();

  [[nodiscard]] std::size_t size() const { return unread_.size(); }
  // How many bytes this direction may hold now.
  [[nodiscard]] std::size_t allowance() const { return pool_.allowance(size() + last_read_); }

 private:
  template <class>
  friend struct upgrade::Conversion;

  PayloadPool& pool_;
  StreamBuffer unread_;
  std::size_t last_read_ = 0;
};

}  // namespace towline::tunnel
