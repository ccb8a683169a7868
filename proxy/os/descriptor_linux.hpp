#pragma once

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "proxy/base/error.hpp"

namespace towline::os {

class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  explicit operator bool() const { return fd_ >= 0; }
  [[nodiscard]] int get() const { return fd_; }
  // Gives up ownership without closing the descriptor, for when something else has taken it over.
  void release() { fd_ = -1; }

 private:
  int fd_;
};

inline Error last_error() {
  return Error::from_system(errno);
}

template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

inline bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = retry_interrupted([&] { return write(fd, bytes.data(), bytes.size()); });
    if (count <= 0) return false;
    bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

}  // namespace towline::os
