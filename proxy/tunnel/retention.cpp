#include "proxy/tunnel/retention.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace towline::tunnel {
namespace {

// Without reuse, malloc hands a bulk stream's blocks back to the system, and they return as page faults.
constexpr std::size_t kMostSpare = 128;
constexpr std::size_t kLeastChunk = 256;

}  // namespace

RetentionPool::Block RetentionPool::allocate(std::size_t size) {
  while (used_ + size > most_ && !holders_.empty()) {
    auto& stalled = *holders_.front();
    stalled.trim(stalled.cursor());
    stalled.unlist();
  }
  Block block;
  if (size == Retention::kBlockSize && !spare_.empty()) {
    block = std::move(spare_.back());
    spare_.pop_back();
  } else {
    block.reset(static_cast<char*>(std::malloc(size)));
  }
  if (block) used_ += size;
  return block;
}

void RetentionPool::release(Block block, std::size_t size) {
  used_ -= size;
  if (size == Retention::kBlockSize && spare_.size() < kMostSpare && used_ + (spare_.size() * size) < most_) {
    spare_.push_back(std::move(block));
  }
}

std::size_t Retention::append(std::span<const char> bytes) {
  const auto count = std::min(bytes.size(), kBlockSize);
  if (chunks_.empty() || chunks_.back().capacity - chunks_.back().size < count) {
    // Room grows with what is kept, so that a quiet stream pays little and a busy one allocates seldom.
    const auto capacity =
        count > kBlockSize / 2 ? kBlockSize : std::clamp<std::size_t>(end_ - begin_ + count, kLeastChunk, kBlockSize);
    auto block = pool_.allocate(capacity);
    if (!block) return 0;
    chunks_.push_back({.block = std::move(block), .start = end_, .size = 0, .capacity = capacity});
  }
  auto& last = chunks_.back();
  if (cursor_ == end_) current_ = std::prev(chunks_.end());
  std::memcpy(last.block.get() + last.size, bytes.data(), count);
  last.size += count;
  end_ += count;
  return count;
}

std::span<const char> Retention::unwritten() const {
  if (cursor_ == end_) return {};
  return std::span(current_->block.get(), current_->size).subspan(cursor_ - current_->start);
}

void Retention::advance(std::size_t count) {
  cursor_ += count;
  if (cursor_ < end_ && cursor_ == current_->start + current_->size) ++current_;
  enlist();
}

void Retention::skip(std::size_t count) {
  clear();
  begin_ = cursor_ = end_ += count;
}

void Retention::rewind(std::uint64_t offset) {
  cursor_ = offset;
  trim(offset);
  current_ = chunks_.begin();
}

void Retention::trim(std::uint64_t offset) {
  offset = std::min(offset, cursor_);
  if (offset <= begin_) return;
  begin_ = offset;
  while (!chunks_.empty() && chunks_.front().start + chunks_.front().size <= begin_) drop_first();
  unlist();
  if (begin_ < cursor_) enlist();
}

void Retention::clear() {
  while (!chunks_.empty()) drop_first();
  unlist();
}

void Retention::drop_first() {
  pool_.release(std::move(chunks_.front().block), chunks_.front().capacity);
  chunks_.pop_front();
}

void Retention::enlist() {
  if (!std::exchange(listed_, true)) place_ = pool_.holders_.insert(pool_.holders_.end(), this);
}

void Retention::unlist() {
  if (std::exchange(listed_, false)) pool_.holders_.erase(place_);
}

}  // namespace towline::tunnel
