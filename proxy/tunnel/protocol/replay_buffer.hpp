#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "proxy/base/memory.hpp"
#include "proxy/pump/pipe_pool.hpp"

namespace towline::tunnel {

class ReplayBuffer;

// The memory budget that all replay buffers of a process share. A buffer may hold as much as is still free, so windows
// shrink as the pool fills, and a newcomer always finds room. Buffers on pump threads draw on it too, but only the main
// loop drops bytes to make room.
class ReplayPool {
 public:
  // Without `pipes`, replay buffers use heap blocks only.
  explicit ReplayPool(std::size_t limit, pump::PipePool* pipes = nullptr)
      : configured_(limit), max_(limit), pipes_(pipes) {}

  [[nodiscard]] std::size_t used() const { return used_; }
  // Frees the blocks and closes the pipes that are cached for reuse.
  void shrink();
  // Doubles the limit, if it has been lowered for lack of memory and there is some again.
  void recover();

 private:
  friend class ReplayBuffer;

  using Block = memory::Block;

  void make_room(std::size_t size);
  Block allocate(std::size_t size);
  void lower_limit();
  void release(Block block, std::size_t size);
  [[nodiscard]] bool has_pipe() const { return pipes_ != nullptr && pipes_->has_spare(); }

  std::size_t configured_;
  std::atomic<std::size_t> max_;  // lower than configured_ after the system has refused memory
  pump::PipePool* pipes_;
  std::atomic<std::size_t> used_ = 0;
  std::list<ReplayBuffer*> holders_;  // droppable buffers with written bytes; longest without an acknowledgement first
  std::mutex free_blocks_mutex_;
  std::vector<Block> free_blocks_;
};

// The outgoing bytes of one stream, kept so that they can be sent again on a new link. Positions are stream offsets:
// [begin(), cursor()) has been written to a link, and [cursor(), end()) has not.
// Spliced bytes are kept in pipes, which share the kernel's pages with the link.
class ReplayBuffer {
 public:
  static constexpr std::size_t kBlockSize = net::kBulkWrite;

  explicit ReplayBuffer(ReplayPool& pool) : pool_(pool) {}
  ReplayBuffer(const ReplayBuffer&) = delete;
  ReplayBuffer& operator=(const ReplayBuffer&) = delete;
  ~ReplayBuffer() { clear(); }

  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t cursor() const { return cursor_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }

  // Sets whether the pool may drop the written bytes, at any time, to make room for other buffers.
  void set_droppable(bool droppable);
  [[nodiscard]] bool droppable() const { return droppable_; }
  // Call it on the main loop, before a pump thread takes the buffer and when it is back. It must not be droppable.
  void set_offloaded(bool offloaded);
  // How many bytes this buffer may hold now. If it has nearly that many, the pool first drops what is droppable.
  std::size_t allowance();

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
  // All the bytes, for a handover. It calls leave_pipes().
  std::string copy();
  // Fills an empty buffer with bytes that start at `offset`, the first `written` of them before the cursor. Returns
  // false when out of memory.
  bool restore(std::uint64_t offset, std::span<const char> bytes, std::size_t written);

 private:
  friend class ReplayPool;

  struct Chunk {
    ReplayPool::Block block;
    pump::PipePool::Lease pipe;  // used instead of `block`; its bytes past `size` are teed but not yet written
    std::uint64_t start = 0;
    std::size_t size = 0;
    std::size_t capacity = 0;
  };

  using ChunkIterator = std::list<Chunk>::iterator;

  void make_room(std::size_t size);
  ReplayPool::Block allocate(std::size_t size);
  std::span<char> extend(std::size_t count);
  bool read_out(ChunkIterator piped);
  void clear();
  ChunkIterator drop(ChunkIterator chunk);
  void enlist();
  void unlist();

  ReplayPool& pool_;
  std::list<Chunk> chunks_;
  ChunkIterator current_ = chunks_.end();  // the chunk that holds the cursor, or the last if the cursor is at the end
  std::list<ReplayBuffer*>::iterator position_;
  std::uint64_t begin_ = 0;
  std::uint64_t cursor_ = 0;
  std::uint64_t end_ = 0;
  bool listed_ = false;
  bool droppable_ = false;
  bool offloaded_ = false;
};

}  // namespace towline::tunnel
