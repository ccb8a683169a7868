#include "proxy/tunnel/protocol/receive_buffer.hpp"

#include <algorithm>

namespace towline::tunnel {

bool ReceiveBuffer::append(std::string_view bytes) {
  if (bytes.size() > capacity_ - end_) {
    // The spare half keeps the copying linear in the number of bytes, however small the frames are.
    const auto capacity = size() + std::max(size() / 2, bytes.size());
    auto block = memory::allocate_payload(capacity);
    if (!block) return false;
    std::ranges::copy(storage().subspan(begin_, size()), block.get());
    block_ = std::move(block);
    capacity_ = capacity;
    end_ = size();
    begin_ = 0;
  }
  std::ranges::copy(bytes, storage().subspan(end_).begin());
  end_ += bytes.size();
  return true;
}

std::size_t ReceiveBuffer::read(std::span<char> into) {
  const auto count = std::min(size(), into.size());
  std::ranges::copy(storage().subspan(begin_, count), into.begin());
  begin_ += count;
  if (size() == 0) *this = {};
  return count;
}

}  // namespace towline::tunnel
