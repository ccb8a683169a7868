#pragma once

#include <cstdint>
#include <cstdlib>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "proxy/pump/pipe_pool.hpp"

namespace towline::tunnel {

class ReplayBuffer;

// The memory that all streams of a process share for their copies.
class ReplayPool {
 public:
  // Without `pipes`, every copy is in blocks.
  explicit ReplayPool(std::size_t limit, pump::PipePool* pipes = nullptr) : max_(limit), pipes_(pipes) {}

  [[nodiscard]] std::size_t used() const { return used_; }
  // Gives what waits for reuse back to the system.
  void shrink();

 private:
  friend class ReplayBuffer;

  struct Free {
    void operator()(char* bytes) const { std::free(bytes); }
  };
  using Block = std::unique_ptr<char, Free>;

  void evict_one(std::size_t size);
  Block allocate(std::size_t size);
  void release(Block block, std::size_t size);
  [[nodiscard]] bool has_pipe() const { return pipes_ != nullptr && pipes_->has_spare(); }

  std::size_t max_;
  pump::PipePool* pipes_;
  std::size_t used_ = 0;
  std::list<ReplayBuffer*> holders_;  // the longest without an acknowledgement first
  std::vector<Block> spare_;
};

// The bytes of one direction from begin() to end(): up to cursor() a copy of what a link has taken, and from there
// those that it has yet to take. When the pool is full, the copy can be taken away at any time.
// The copy of spliced bytes is in pipes, which share the kernel's pages with the link.
class ReplayBuffer {
 public:
  static constexpr std::size_t kBlockSize = std::size_t{64} * 1024;

  explicit ReplayBuffer(ReplayPool& pool) : pool_(pool) {}
  ReplayBuffer(const ReplayBuffer&) = delete;
  ReplayBuffer& operator=(const ReplayBuffer&) = delete;
  ~ReplayBuffer() { clear(); }

  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t cursor() const { return cursor_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }

  // Takes up to a block. Zero: there is no memory.
  std::size_t append(std::span<const char> bytes);
  std::size_t append(net::Pipe& source, std::size_t limit);
  // Some bytes from the cursor on. They stay a prefix of the answer until the cursor moves.
  [[nodiscard]] std::span<const char> unwritten() const;
  void advance(std::size_t count);
  // Bytes have gone to the link without passing through here. There must be none unwritten.
  void skip(std::size_t count);
  // Gets ready to keep up to `limit` of the first bytes of `source`, and says how many. There must be none unwritten.
  // Until some are appended or kept, `source` must go on starting with them.
  std::size_t tee(const net::Pipe& source, std::size_t limit);
  // A link has taken so many of those.
  void keep_teed(std::size_t count);
  // Moves the copy into blocks, or drops it if there is no memory.
  void leave_pipes();
  // `offset` must lie from begin() to end(), after leave_pipes().
  void rewind(std::uint64_t offset);
  // Drops the copy below `offset`.
  void trim(std::uint64_t offset);

 private:
  friend class ReplayPool;

  struct Chunk {
    ReplayPool::Block block;
    pump::PipePool::Lease pipe;  // instead of a block; past `size`, it has bytes that no link has taken yet
    std::uint64_t start = 0;
    std::size_t size = 0;
    std::size_t capacity = 0;
  };

  using Place = std::list<Chunk>::iterator;

  std::span<char> extend(std::size_t count);
  bool read_out(Place piped);
  void clear();
  Place drop(Place chunk);
  void enlist();
  void unlist();

  ReplayPool& pool_;
  std::list<Chunk> chunks_;
  Place current_ = chunks_.end();  // the cursor lies in it, or at its end if it is the last
  std::list<ReplayBuffer*>::iterator place_;
  std::uint64_t begin_ = 0;
  std::uint64_t cursor_ = 0;
  std::uint64_t end_ = 0;
  bool listed_ = false;
};

}  // namespace towline::tunnel
