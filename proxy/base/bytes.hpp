#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>

namespace towline {

// Reads big-endian fields from the front of a byte string. A read past the end returns zeros and clears ok().
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count) {
    ok_ = ok_ && count <= rest_.size();
    const auto taken = rest_.substr(0, ok_ ? count : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  template <std::unsigned_integral T>
  T number() {
    std::array<char, sizeof(T)> bytes{};
    fill(bytes);
    const auto value = std::bit_cast<T>(bytes);
    return std::endian::native == std::endian::big ? value : std::byteswap(value);
  }

  // Reads a length prefix of type `Count`, then that many bytes.
  template <std::unsigned_integral Count>
  std::string_view counted() {
    return take(number<Count>());
  }

  template <std::size_t N>
  void fill(std::array<char, N>& out) {
    if (const auto taken = take(N); taken.size() == N) taken.copy(out.data(), N);
  }

  [[nodiscard]] bool ok() const { return ok_; }
  [[nodiscard]] std::string_view rest() const { return rest_; }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

template <std::unsigned_integral T>
std::array<char, sizeof(T)> big_endian(T value) {
  return std::bit_cast<std::array<char, sizeof(T)>>(std::endian::native == std::endian::big ? value
                                                                                            : std::byteswap(value));
}

template <std::unsigned_integral T>
void append_number(std::string& out, T value) {
  out.append(big_endian(value).data(), sizeof(T));
}

}  // namespace towline
