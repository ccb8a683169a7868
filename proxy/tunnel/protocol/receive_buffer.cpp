#include "proxy/tunnel/protocol/receive_buffer.hpp"

#include <algorithm>
#include <utility>

namespace towline::tunnel {

bool ReceiveBuffer::append(std::string_view bytes) {
  for (std::size_t count = 1; count > 0 && !bytes.empty(); bytes.remove_prefix(count)) count = unread_.append(bytes);
  return bytes.empty();
}

std::size_t ReceiveBuffer::read(std::span<char> into) {
  const auto total = std::min(size(), into.size());
  for (auto left = into.first(total); !left.empty();) {
    const auto count = std::min(unread_.unwritten().size(), left.size());
    std::ranges::copy(unread_.unwritten().first(count), left.begin());
    unread_.advance(count);
    left = left.subspan(count);
  }
  unread_.trim(unread_.cursor());
  return total;
}

void ReceiveBuffer::record_last_read(std::size_t count) {
  if (count != last_read_) pool_.recount(std::exchange(last_read_, count), count);
}

void ReceiveBuffer::clear() {
  unread_.skip(0);
  record_last_read(0);
}

}  // namespace towline::tunnel
