#include <fcntl.h>

#include <array>

#include "proxy/io/descriptor_linux.hpp"
#include "proxy/io/pipe.hpp"

namespace towline::io {
namespace {

constexpr int kBestSize = 1024 * 1024;
constexpr int kLeastSize = 256 * 1024;

class LinuxPipe final : public Pipe {
 public:
  LinuxPipe(int read_end, int write_end) : read_end_(read_end), write_end_(write_end) {}

  // Past an unprivileged user's quota, a new pipe silently has two pages and refuses to grow.
  bool grow() {
    return fcntl(write_end_.get(), F_SETPIPE_SZ, kBestSize) > 0 ||
           fcntl(write_end_.get(), F_SETPIPE_SZ, kLeastSize) > 0;
  }

  bool fill(Socket& source) override {
    size_ = source.splice_into(write_end_.get(), kBestSize).bytes;
    return size_ > 0;
  }

  Transfer drain(Socket& sink) override {
    const auto result = sink.splice_from(read_end_.get(), size_);
    size_ -= result.bytes;
    return result;
  }

  [[nodiscard]] std::size_t size() const override { return size_; }

 private:
  Descriptor read_end_;
  Descriptor write_end_;
  std::size_t size_ = 0;
};

}  // namespace

bool Pipe::available() {
  return true;
}

std::unique_ptr<Pipe> Pipe::open() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK | O_CLOEXEC) != 0) return nullptr;
  auto pipe = std::make_unique<LinuxPipe>(ends[0], ends[1]);
  if (!pipe->grow()) return nullptr;
  return pipe;
}

}  // namespace towline::io
