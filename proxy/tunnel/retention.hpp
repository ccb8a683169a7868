#pragma once

#include <cstdint>
#include <cstdlib>
#include <list>
#include <memory>
#include <span>
#include <vector>

namespace towline::tunnel {

class Retention;

// The memory that all streams of a process share for their copies.
class RetentionPool {
 public:
  explicit RetentionPool(std::size_t most) : most_(most) {}

  [[nodiscard]] std::size_t used() const { return used_; }
  // Gives blocks that wait for reuse back to the system.
  void shrink() { spare_.clear(); }

 private:
  friend class Retention;

  struct Free {
    void operator()(char* bytes) const { std::free(bytes); }
  };
  using Block = std::unique_ptr<char, Free>;

  Block allocate(std::size_t size);
  void release(Block block, std::size_t size);

  std::size_t most_;
  std::size_t used_ = 0;
  std::list<Retention*> holders_;  // the longest without an acknowledgement first
  std::vector<Block> spare_;
};

// The bytes of one direction from begin() to end(): up to cursor() a copy of what a link has taken, and from there
// those that it has yet to take. When the pool is full, the copy can be taken away at any time.
class Retention {
 public:
  static constexpr std::size_t kBlockSize = std::size_t{64} * 1024;

  explicit Retention(RetentionPool& pool) : pool_(pool) {}
  Retention(const Retention&) = delete;
  Retention& operator=(const Retention&) = delete;
  ~Retention() { clear(); }

  [[nodiscard]] std::uint64_t begin() const { return begin_; }
  [[nodiscard]] std::uint64_t cursor() const { return cursor_; }
  [[nodiscard]] std::uint64_t end() const { return end_; }

  // Takes up to a block. Zero: there is no memory.
  std::size_t append(std::span<const char> bytes);
  // Some bytes from the cursor on. They stay a prefix of the answer until the cursor moves.
  [[nodiscard]] std::span<const char> unwritten() const;
  void advance(std::size_t count);
  // Bytes have gone to the link without passing through here. There must be none unwritten.
  void skip(std::size_t count);
  // `offset` must lie from begin() to end().
  void rewind(std::uint64_t offset);
  // Drops the copy below `offset`.
  void trim(std::uint64_t offset);

 private:
  friend class RetentionPool;

  struct Chunk {
    RetentionPool::Block block;
    std::uint64_t start = 0;
    std::size_t size = 0;
    std::size_t capacity = 0;
  };

  void clear();
  void drop_first();
  void enlist();
  void unlist();

  RetentionPool& pool_;
  std::list<Chunk> chunks_;
  std::list<Chunk>::iterator current_ = chunks_.end();  // the cursor lies in it, or at its end if it is the last
  std::list<Retention*>::iterator place_;
  std::uint64_t begin_ = 0;
  std::uint64_t cursor_ = 0;
  std::uint64_t end_ = 0;
  bool listed_ = false;
};

}  // namespace towline::tunnel
