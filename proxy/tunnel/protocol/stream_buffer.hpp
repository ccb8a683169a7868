#pragma once

#include <cstdint>
#include <list>
#include <span>

#include "proxy/base/conversion.hpp"
#include "proxy/tunnel/protocol/payload_pool.hpp"

namespace towline::tunnel {

// Bytes of one direction of a stream, which can be passed on a second time until they are trimmed. Positions are stream
// offsets: [begin(), cursor()) has been passed on, as by writing it to a link, and [cursor(), end()) has not.
// Spliced bytes are kept in pipes, which share the kernel's pages with the link.
class StreamBuffer {
 public:
  static constexpr std::size_t kBlockSize = PayloadPool::kBlockSize;

  explicit StreamBuffer(PayloadPool& pool) : pool_(pool) {}
  StreamBuffer(const StreamBuffer&) = delete;
  StreamBuffer& operator=(const StreamBuffer&) = delete;
  ~StreamBuffer() { clear(); }

  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t cursor() const { return cursor_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }

  // How many bytes this buffer may hold now.
  [[nodiscard]] std::size_t allowance() const { return pool_.allowance(size()); }

  // Appends at most kBlockSize bytes and returns the count. Returns zero when out of memory.
  std::size_t append(std::span<const char> bytes);
  std::size_t append(net::Pipe& source, std::size_t limit);
  // The next contiguous bytes to write. Until the cursor moves, later calls return a span with the same first bytes.
  [[nodiscard]] std::span<const char> unwritten() const;
  void advance(std::size_t count);
  // Accounts for `count` bytes that went to the link without being kept, and drops all earlier bytes. The buffer must
  // have no unwritten bytes.
  void skip(std::size_t count);
  // Duplicates up to `limit` bytes from the front of `source` without consuming them, and returns the count. The buffer
  // must have no unwritten bytes. `source` must keep starting with those bytes until append() or keep_teed() takes
  // some.
  std::size_t tee(const net::Pipe& source, std::size_t limit);
  // Records that `count` of the bytes from tee() have been written to a link, and keeps them for replay.
  void keep_teed(std::size_t count);
  // Moves bytes that are kept in pipes into heap blocks. Drops the written bytes if there is no memory.
  void leave_pipes();
  // Moves the cursor to `offset`, which must be in [begin(), end()], and drops earlier bytes. Call leave_pipes() first.
  void rewind(std::uint64_t offset);
  // Drops the written bytes below `offset`.
  void trim(std::uint64_t offset);

 private:
  template <class>
  friend struct upgrade::Conversion;

  struct Chunk {
    memory::Block block;
    pump::PipePool::Lease pipe;  // used instead of `block`; its bytes past `size` are teed but not yet written
    std::uint64_t start = 0;
    std::size_t size = 0;
    std::size_t capacity = 0;
  };

  using ChunkIterator = std::list<Chunk>::iterator;

  std::span<char> extend(std::size_t count);
  bool read_out(ChunkIterator piped);
  void clear();
  ChunkIterator drop(ChunkIterator chunk);

  PayloadPool& pool_;
  std::list<Chunk> chunks_;
  ChunkIterator current_ = chunks_.end();  // the chunk that holds the cursor, or the last if the cursor is at the end
  std::uint64_t begin_ = 0;
  std::uint64_t cursor_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace towline::tunnel
