#include "proxy/tunnel/protocol/payload_pool.hpp"

#include <algorithm>
#include <utility>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

// A stream may have half of what the others leave, and a smaller part of that as the pool fills. A stream that stalls
// keeps what it has, so equal parts would leave nothing after a dozen such streams.
std::size_t PayloadPool::allowance(std::size_t held) const {
  const std::size_t limit = max_;
  const std::size_t used = used_;
  const auto others = used - std::min(held, used);
  if (others >= limit) return 0;
  const auto left = static_cast<double>(limit - others);
  const auto part = left / static_cast<double>(limit);
  return static_cast<std::size_t>(left / 2 * part * part);
}

memory::Block PayloadPool::allocate(std::size_t size) {
  auto block = size == kBlockSize ? free_blocks_.take() : nullptr;
  if (!block) block = memory::allocate_payload(size);
  if (!block) {
    // The system has less memory than the pool may use. A lower limit shrinks the windows.
    max_ = std::min<std::size_t>(max_, used_ / 2);
    free_blocks_.clear();
    block = memory::allocate_payload(size);
  }
  if (!block) return block;
  if (const std::size_t used = used_ += size; used > recent_peak_) recent_peak_ = used;
  return block;
}

// Freed blocks are cached: otherwise malloc returns a bulk stream's blocks to the system, and reuse costs page faults.
void PayloadPool::release(memory::Block block, std::size_t size) {
  used_ -= size;
  if (!block || size != kBlockSize || block.get_deleter().inherited > 0 || !memory::has_headroom()) return;
  if (used_ + (free_blocks_.size() * size) < max_) free_blocks_.put(std::move(block));
}

pump::PipePool::Lease PayloadPool::borrow_pipe() {
  return pipes_ != nullptr && pipes_->has_spare() ? pipes_->borrow() : nullptr;
}

void PayloadPool::shrink() {
  if (pipes_ != nullptr) pipes_->close_idle();
  free_blocks_.clear();
  memory::give_back();
  peak_ = 0;
}

void PayloadPool::tick(Duration now) {
  if (now - ticked_at_ < timers::kHeartbeat) return;  // each session calls it
  ticked_at_ = now;
  const auto recent = recent_peak_.exchange(used_);
  peak_ = std::max(peak_, recent);
  if (peak_ > (2 * recent) + kBlockSize) shrink();
  if (used_ == 0 && pipes_ != nullptr) pipes_->close_idle();
  if (max_ < configured_ && memory::has_headroom()) max_ = std::min(2 * (max_ + kBlockSize), configured_);
}

}  // namespace towline::tunnel
