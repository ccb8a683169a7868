#pragma once

#include "proxy/net/pipe.hpp"
#include "proxy/os/descriptor_linux.hpp"

namespace towline::net {

class LinuxPipe final : public Pipe {
 public:
  LinuxPipe(int read_end, int write_end) : read_end_(read_end), write_end_(write_end) {}

  bool grow();
  // Moves up to `limit` bytes into `fd`. Returns what splice(2) returns.
  ssize_t splice_to(int fd, std::size_t limit);

  bool fill(FastPath& source, std::size_t limit) override;
  std::size_t tee(const Pipe& source, std::size_t limit) override;
  std::size_t read(std::span<char> buffer) override;
  void discard(std::size_t count) override;
  [[nodiscard]] std::size_t size() const override { return size_; }

 private:
  os::Descriptor read_end_;
  os::Descriptor write_end_;
  std::size_t size_ = 0;
};

}  // namespace towline::net
