#include "proxy/tunnel/protocol/replay_buffer.hpp"

#include <algorithm>
#include <utility>

namespace towline::tunnel {
namespace {

// Freed blocks are cached: otherwise malloc returns a bulk stream's blocks to the system, and reuse costs page faults.
constexpr std::size_t kMaxFreeBlocks = 128;
constexpr std::size_t kMinChunk = 256;
constexpr std::size_t kMinAllowance = std::size_t{16} * 1024;  // even in a full pool, so that no stream stops another

}  // namespace

void ReplayPool::shrink() {
  if (pipes_ != nullptr) pipes_->close_idle();
  const std::scoped_lock lock(free_blocks_mutex_);
  free_blocks_.clear();
}

void ReplayPool::recover() {
  if (max_ < configured_ && memory::has_headroom()) max_ = std::min(2 * (max_ + ReplayBuffer::kBlockSize), configured_);
}

void ReplayPool::make_room(std::size_t size) {
  while (used_ + size > max_ && !holders_.empty()) {
    auto& stalled = *holders_.front();
    stalled.trim(stalled.cursor());
    stalled.unlist();
  }
}

ReplayPool::Block ReplayPool::allocate(std::size_t size) {
  Block block;
  if (size == ReplayBuffer::kBlockSize) {
    const std::scoped_lock lock(free_blocks_mutex_);
    if (!free_blocks_.empty()) {
      block = std::move(free_blocks_.back());
      free_blocks_.pop_back();
    }
  }
  if (!block) block = memory::allocate_payload(size);
  if (block) used_ += size;
  return block;
}

// The system has less memory than the pool may use. A lower limit shrinks the windows, and lets make_room() free more.
void ReplayPool::lower_limit() {
  max_ = std::min<std::size_t>(max_, used_ / 2);
  const std::scoped_lock lock(free_blocks_mutex_);
  free_blocks_.clear();
}

void ReplayPool::release(Block block, std::size_t size) {
  used_ -= size;
  if (!block || size != ReplayBuffer::kBlockSize || !memory::has_headroom()) return;
  const std::scoped_lock lock(free_blocks_mutex_);
  if (free_blocks_.size() < kMaxFreeBlocks && used_ + (free_blocks_.size() * size) < max_)
    free_blocks_.push_back(std::move(block));
}

void ReplayBuffer::set_droppable(bool droppable) {
  droppable_ = droppable;
  if (!droppable) unlist();
  if (begin_ < cursor_) enlist();
}

std::size_t ReplayBuffer::allowance() {
  if (!droppable_) make_room(2 * size());
  const std::size_t limit = pool_.max_;
  return std::max(limit - std::min(pool_.used(), limit), kMinAllowance);
}

void ReplayBuffer::set_offloaded(bool offloaded) {
  if (offloaded) make_room(2 * size());
  offloaded_ = offloaded;
}

void ReplayBuffer::make_room(std::size_t size) {
  if (!offloaded_) pool_.make_room(size);
}

ReplayPool::Block ReplayBuffer::allocate(std::size_t size) {
  if (auto block = pool_.allocate(size)) return block;
  pool_.lower_limit();
  make_room(size);
  return pool_.allocate(size);
}

// Grows the buffer by `count` bytes and returns them for the caller to fill. Returns an empty span when out of memory.
std::span<char> ReplayBuffer::extend(std::size_t count) {
  if (chunks_.empty() || chunks_.back().capacity - chunks_.back().size < count) {
    // Chunk size grows with the bytes kept, so that a quiet stream uses little memory and a busy one seldom allocates.
    const auto capacity =
        count > kBlockSize / 2 ? kBlockSize : std::clamp<std::size_t>(end_ - begin_ + count, kMinChunk, kBlockSize);
    make_room(capacity);
    auto block = allocate(capacity);
    if (!block) return {};
    chunks_.push_back({.block = std::move(block), .pipe = {}, .start = end_, .size = 0, .capacity = capacity});
  }
  auto& last = chunks_.back();
  if (cursor_ == end_) current_ = std::prev(chunks_.end());
  last.size += count;
  end_ += count;
  return std::span(last.block.get(), last.size).last(count);
}

std::size_t ReplayBuffer::append(std::span<const char> bytes) {
  const auto room = extend(std::min(bytes.size(), kBlockSize));
  std::ranges::copy(bytes.first(room.size()), room.begin());
  return room.size();
}

std::size_t ReplayBuffer::append(net::Pipe& source, std::size_t limit) {
  const auto room = extend(std::min({limit, source.size(), kBlockSize}));
  return source.read(room) == room.size() ? room.size() : 0;
}

std::size_t ReplayBuffer::tee(const net::Pipe& source, std::size_t limit) {
  make_room(limit);
  if (!chunks_.empty() && chunks_.back().pipe) {
    const auto& last = chunks_.back();
    if (last.pipe->size() > last.size) return std::min(last.pipe->size() - last.size, limit);
    if (const auto count = last.pipe->tee(source, limit); count > 0) return count;
  }
  auto pipe = pool_.has_pipe() ? pool_.pipes_->borrow() : nullptr;
  const auto count = pipe ? pipe->tee(source, limit) : 0;
  if (count > 0) chunks_.push_back({.block = {}, .pipe = std::move(pipe), .start = end_, .size = 0, .capacity = 0});
  return count;
}

void ReplayBuffer::keep_teed(std::size_t count) {
  if (count == 0) return;
  auto& last = chunks_.back();
  last.capacity = last.size += count;
  pool_.used_ += count;
  cursor_ = end_ += count;
  enlist();
}

void ReplayBuffer::leave_pipes() {
  if (std::ranges::none_of(chunks_, [](const Chunk& chunk) { return chunk.pipe != nullptr; })) return;
  unlist();  // or the pool, when it is short of memory, could drop the chunk that is being read out
  for (auto chunk = chunks_.begin(); chunk != chunks_.end();) {
    if (!chunk->pipe) {
      ++chunk;
    } else if (read_out(chunk)) {
      chunk = drop(chunk);
    } else {
      trim(cursor_);
      return;
    }
  }
  if (begin_ < cursor_) enlist();
}

// Reads a pipe chunk's bytes into heap chunks, inserted before it. Returns false if allocating or reading fails.
bool ReplayBuffer::read_out(ChunkIterator piped) {
  for (std::size_t done = 0; done < piped->size; done += kBlockSize) {
    const auto size = std::min(piped->size - done, kBlockSize);
    auto block = allocate(size);
    if (!block) return false;
    const auto made = chunks_.insert(
        piped, {.block = std::move(block), .pipe = {}, .start = piped->start + done, .size = size, .capacity = size});
    if (piped->pipe->read({made->block.get(), size}) != size) return false;
  }
  return true;
}

std::span<const char> ReplayBuffer::unwritten() const {
  if (cursor_ == end_) return {};
  return std::span(current_->block.get(), current_->size).subspan(cursor_ - current_->start);
}

void ReplayBuffer::advance(std::size_t count) {
  cursor_ += count;
  if (cursor_ < end_ && cursor_ == current_->start + current_->size) ++current_;
  enlist();
}

void ReplayBuffer::skip(std::size_t count) {
  clear();
  begin_ = cursor_ = end_ += count;
}

void ReplayBuffer::rewind(std::uint64_t offset) {
  cursor_ = offset;
  trim(offset);
  current_ = chunks_.begin();
}

void ReplayBuffer::trim(std::uint64_t offset) {
  offset = std::min(offset, cursor_);
  if (offset <= begin_) return;
  begin_ = offset;
  while (!chunks_.empty() && chunks_.front().start + chunks_.front().size <= begin_) drop(chunks_.begin());
  if (!chunks_.empty() && chunks_.front().pipe) {
    auto& first = chunks_.front();
    const auto count = begin_ - std::exchange(first.start, begin_);
    first.pipe->discard(count);
    first.capacity = first.size -= count;
    pool_.used_ -= count;
  }
  unlist();
  if (begin_ < cursor_) enlist();
}

std::string ReplayBuffer::copy() {
  leave_pipes();
  std::string bytes;
  bytes.reserve(size());
  for (const auto& chunk : chunks_)
    bytes += std::string_view(chunk.block.get(), chunk.size).substr(begin_ - std::min(begin_, chunk.start));
  return bytes;
}

bool ReplayBuffer::restore(std::uint64_t offset, std::span<const char> bytes, std::size_t written) {
  skip(offset);
  for (std::size_t count = 1; count > 0 && !bytes.empty(); bytes = bytes.subspan(count)) count = append(bytes);
  for (const auto cursor = offset + std::min(written, size()); cursor_ < cursor;)
    advance(std::min<std::size_t>(unwritten().size(), cursor - cursor_));
  return bytes.empty();
}

void ReplayBuffer::clear() {
  while (!chunks_.empty()) drop(chunks_.begin());
  unlist();
}

ReplayBuffer::ChunkIterator ReplayBuffer::drop(ChunkIterator chunk) {
  if (chunk->pipe) chunk->pipe->discard(chunk->pipe->size());  // only an empty pipe is reused
  pool_.release(std::move(chunk->block), chunk->capacity);
  return chunks_.erase(chunk);
}

void ReplayBuffer::enlist() {
  if (droppable_ && !std::exchange(listed_, true)) position_ = pool_.holders_.insert(pool_.holders_.end(), this);
}

void ReplayBuffer::unlist() {
  if (std::exchange(listed_, false)) pool_.holders_.erase(position_);
}

}  // namespace towline::tunnel
