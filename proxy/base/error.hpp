#pragma once

#include <cstdint>
#include <string_view>

namespace towline {

// An operating system error, as a portable libuv code. The default value means no error.
class Error {
 public:
  enum class Kind : std::uint8_t {
    other,
    would_block,
    in_use,
    no_such_address,
    denied,
    no_family,
    exhausted,
    refused,
    timed_out,
    no_network,
    exists
  };

  Error() = default;
  static Error from_uv(int code) { return Error(code); }
  // From errno on Linux, and from GetLastError or WSAGetLastError on Windows.
  static Error from_system(int code);
  static Error would_block();
  static Error out_of_memory();
  static Error in_use();
  static Error refused();
  static Error reset();
  static Error aborted();
  static Error timed_out();
  static Error protocol();

  explicit operator bool() const { return code_ != 0; }
  [[nodiscard]] Kind kind() const;
  [[nodiscard]] int uv_code() const { return code_; }
  [[nodiscard]] std::string_view text() const;

 private:
  explicit Error(int code) : code_(code) {}

  int code_ = 0;
};

}  // namespace towline
