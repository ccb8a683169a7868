#include "proxy/net/pipe_linux.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

namespace towline::net {
namespace {

constexpr int kBestSize = Pipe::kCapacity;
constexpr int kMinSize = 256 * 1024;

std::size_t count_of(ssize_t result) {
  return result > 0 ? static_cast<std::size_t>(result) : 0;
}

}  // namespace

// Past an unprivileged user's quota, a new pipe silently has two pages and refuses to grow.
bool LinuxPipe::grow() {
  return fcntl(write_end_.get(), F_SETPIPE_SZ, kBestSize) > 0 || fcntl(write_end_.get(), F_SETPIPE_SZ, kMinSize) > 0;
}

bool LinuxPipe::fill(FastPath& source, std::size_t limit) {
  size_ = source.splice_into(write_end_.get(), limit).bytes;
  return size_ > 0;
}

ssize_t LinuxPipe::splice_to(int fd, std::size_t limit) {
  const auto result = splice(read_end_.get(), nullptr, fd, nullptr, limit, SPLICE_F_MOVE | SPLICE_F_NONBLOCK);
  size_ -= count_of(result);
  return result;
}

std::size_t LinuxPipe::tee(const Pipe& source, std::size_t limit) {
  const int from = static_cast<const LinuxPipe&>(source).read_end_.get();
  const auto count =
      count_of(os::retry_interrupted([&] { return ::tee(from, write_end_.get(), limit, SPLICE_F_NONBLOCK); }));
  size_ += count;
  return count;
}

std::size_t LinuxPipe::read(std::span<char> buffer) {
  const auto count =
      count_of(os::retry_interrupted([&] { return ::read(read_end_.get(), buffer.data(), buffer.size()); }));
  size_ -= count;
  return count;
}

void LinuxPipe::discard(std::size_t count) {
  static const os::Descriptor nowhere(::open("/dev/null", O_WRONLY | O_CLOEXEC));
  const auto left = size_ - count;
  if (count > 0) splice_to(nowhere.get(), count);
  // Reads whatever the splice left, since a sandbox may have no /dev/null.
  std::array<char, 16384> buffer;
  while (size_ > left && read(std::span(buffer).first(std::min(size_ - left, buffer.size()))) > 0) {
  }
}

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

}  // namespace towline::net
