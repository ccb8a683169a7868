#include "proxy/tunnel/protocol/stream_buffer.hpp"

#include <algorithm>
#include <utility>

namespace towline::tunnel {

// Grows the buffer by `count` bytes and returns them for the caller to fill. Returns an empty span when out of memory.
std::span<char> StreamBuffer::extend(std::size_t count) {
  static constexpr std::size_t kMinChunk = 256;
  if (chunks_.empty() || chunks_.back().capacity - chunks_.back().size < count) {
    // Chunk size grows with the bytes kept, so that a quiet stream uses little memory and a busy one seldom allocates.
    const auto capacity =
        count > kBlockSize / 2 ? kBlockSize : std::clamp<std::size_t>(end_ - begin_ + count, kMinChunk, kBlockSize);
    auto block = pool_.allocate(capacity);
    if (!block) return {};
    chunks_.push_back({.block = std::move(block), .pipe = {}, .start = end_, .size = 0, .capacity = capacity});
  }
  auto& last = chunks_.back();
  if (cursor_ == end_) current_ = std::prev(chunks_.end());
  last.size += count;
  end_ += count;
  return std::span(last.block.get(), last.size).last(count);
}

std::size_t StreamBuffer::append(std::span<const char> bytes) {
  const auto room = extend(std::min(bytes.size(), kBlockSize));
  std::ranges::copy(bytes.first(room.size()), room.begin());
  return room.size();
}

std::size_t StreamBuffer::append(net::Pipe& source, std::size_t limit) {
  const auto room = extend(std::min({limit, source.size(), kBlockSize}));
  return source.read(room) == room.size() ? room.size() : 0;
}

std::size_t StreamBuffer::tee(const net::Pipe& source, std::size_t limit) {
  if (!chunks_.empty() && chunks_.back().pipe) {
    const auto& last = chunks_.back();
    if (last.pipe->size() > last.size) return std::min(last.pipe->size() - last.size, limit);
    if (const auto count = last.pipe->tee(source, limit); count > 0) return count;
  }
  auto pipe = pool_.borrow_pipe();
  const auto count = pipe ? pipe->tee(source, limit) : 0;
  if (count > 0) chunks_.push_back({.block = {}, .pipe = std::move(pipe), .start = end_, .size = 0, .capacity = 0});
  return count;
}

void StreamBuffer::keep_teed(std::size_t count) {
  if (count == 0) return;
  auto& last = chunks_.back();
  last.capacity = last.size += count;
  pool_.recount(0, count);
  cursor_ = end_ += count;
}

void StreamBuffer::leave_pipes() {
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
}

// Reads a pipe chunk's bytes into heap chunks, inserted before it. Returns false if allocating or reading fails.
bool StreamBuffer::read_out(ChunkIterator piped) {
  for (std::size_t done = 0; done < piped->size; done += kBlockSize) {
    const auto size = std::min(piped->size - done, kBlockSize);
    auto block = pool_.allocate(size);
    if (!block) return false;
    const auto made = chunks_.insert(
        piped, {.block = std::move(block), .pipe = {}, .start = piped->start + done, .size = size, .capacity = size});
    if (piped->pipe->read({made->block.get(), size}) != size) return false;
  }
  return true;
}

std::span<const char> StreamBuffer::unwritten() const {
  if (cursor_ == end_) return {};
  return std::span(current_->block.get(), current_->size).subspan(cursor_ - current_->start);
}

void StreamBuffer::advance(std::size_t count) {
  cursor_ += count;
  if (cursor_ < end_ && cursor_ == current_->start + current_->size) ++current_;
}

void StreamBuffer::skip(std::size_t count) {
  clear();
  begin_ = cursor_ = end_ += count;
}

void StreamBuffer::rewind(std::uint64_t offset) {
  cursor_ = offset;
  trim(offset);
  current_ = chunks_.begin();
}

void StreamBuffer::trim(std::uint64_t offset) {
  offset = std::min(offset, cursor_);
  if (offset <= begin_) return;
  begin_ = offset;
  while (!chunks_.empty() && chunks_.front().start + chunks_.front().size <= begin_) drop(chunks_.begin());
  if (!chunks_.empty() && chunks_.front().pipe) {
    auto& first = chunks_.front();
    const auto count = begin_ - std::exchange(first.start, begin_);
    first.pipe->discard(count);
    first.capacity = first.size -= count;
    pool_.recount(count, 0);
  }
}

void StreamBuffer::clear() {
  while (!chunks_.empty()) drop(chunks_.begin());
}

StreamBuffer::ChunkIterator StreamBuffer::drop(ChunkIterator chunk) {
  if (chunk->pipe) chunk->pipe->discard(chunk->pipe->size());  // only an empty pipe is reused
  pool_.release(std::move(chunk->block), chunk->capacity);
  return chunks_.erase(chunk);
}

}  // namespace towline::tunnel
