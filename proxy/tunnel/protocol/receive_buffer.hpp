#pragma once

#include <span>
#include <string_view>

#include "proxy/base/memory.hpp"

namespace towline::tunnel {

// The bytes of one stream that came in Data frames, until its user reads them. While empty it holds no memory.
class ReceiveBuffer {
 public:
  // Returns false, and changes nothing, when out of memory.
  [[nodiscard]] bool append(std::string_view bytes);
  // Moves bytes from the front into `into`, and returns the count.
  std::size_t read(std::span<char> into);
  [[nodiscard]] std::size_t size() const { return end_ - begin_; }
  [[nodiscard]] std::string_view view() const { return std::string_view(storage().subspan(begin_, size())); }

 private:
  [[nodiscard]] std::span<char> storage() const { return {block_.get(), capacity_}; }

  memory::Block block_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace towline::tunnel
