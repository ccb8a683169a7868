#pragma once

#include <atomic>

#include "proxy/base/duration.hpp"
#include "proxy/base/free_list.hpp"
#include "proxy/base/memory.hpp"
#include "proxy/pump/pipe_pool.hpp"

namespace towline::tunnel {

// The memory that all tunnelled streams of a process share, for the bytes that they send and those that they receive.
// It takes nothing back: it bounds the streams' windows, which shrink as it fills. Workers draw on it too.
class PayloadPool {
 public:
  static constexpr std::size_t kBlockSize = net::kBulkWrite;

  // Without `pipes`, buffers use heap blocks only.
  explicit PayloadPool(std::size_t limit, pump::PipePool* pipes = nullptr)
      : configured_(limit), max_(limit), pipes_(pipes) {}

  [[nodiscard]] std::size_t used() const { return used_; }
  // How much a buffer may hold, if it holds `held` now.
  [[nodiscard]] std::size_t allowance(std::size_t held) const;

  // Returns null when out of memory.
  memory::Block allocate(std::size_t size);
  void release(memory::Block block, std::size_t size);
  // Counts `now` bytes that are held elsewhere, in place of `before`.
  void recount(std::size_t before, std::size_t now) { used_ += now - before; }
  // Null if none can be spared.
  pump::PipePool::Lease borrow_pipe();

  // Frees what is cached for reuse, and returns the free memory to the system.
  void shrink();
  // Shrinks the pool once a load has passed, and raises a limit that was lowered for lack of memory.
  void tick(Duration now);

 private:
  std::size_t configured_;
  std::atomic<std::size_t> max_;  // lower than configured_ after the system has refused memory
  pump::PipePool* pipes_;
  std::atomic<std::size_t> used_ = 0;
  std::atomic<std::size_t> recent_peak_ = 0;  // of used_, since the last tick
  std::size_t peak_ = 0;                      // the same, since the last shrink
  Duration ticked_at_{0};
  FreeList<memory::Block, 128> free_blocks_;
};

}  // namespace towline::tunnel
