#include "proxy/tunnel/protocol/framed_link.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kReadSize = std::size_t{32} * 1024;
constexpr std::size_t kKeptCapacity = std::size_t{64} * 1024;
constexpr std::size_t kMaxUnsent = std::size_t{32} << 20U;

}  // namespace

std::expected<bool, std::string> FramedLink::read_more(std::size_t limit) {
  std::array<char, kReadSize> buffer;
  const auto result = socket_->read(std::span(buffer).first(limit));
  if (result.status == net::IoResult::ended) return std::unexpected("the other end closed the connection");
  if (result.status == net::IoResult::failed) return std::unexpected(std::string(socket_->error().text()));
  in_.erase(0, std::exchange(decoded_, 0)).append(buffer.data(), result.bytes);
  return result.bytes > 0;
}

FramedLink::Received<Preamble> FramedLink::read_preamble() {
  while (in_.size() < Preamble::kSize) {
    const auto more = read_more(Preamble::kSize - in_.size());
    if (!more) return std::unexpected(more.error());
    if (!*more) return std::nullopt;
  }
  const auto preamble = Preamble::decode(std::exchange(in_, {}));
  if (!preamble) return std::unexpected("the other end does not speak towline's protocol");
  return preamble;
}

FramedLink::Received<Frame> FramedLink::read_frame() {
  while (true) {
    auto rest = std::string_view(in_).substr(decoded_);
    auto frame = decode(rest);
    decoded_ = in_.size() - rest.size();
    if (!frame) return std::unexpected("refused " + frame.error());
    if (*frame) return frame;
    const auto more = read_more(kReadSize);
    if (!more) return std::unexpected(more.error());
    if (!*more) return std::nullopt;
  }
}

bool FramedLink::flush() {
  std::size_t sent = 0;
  while (sent < out_.size()) {
    const auto result = socket_->write(std::span(out_).subspan(sent));
    if (result.status == net::IoResult::failed) socket_->yield();  // so that the next read reports the failure
    if (result.status == net::IoResult::blocked) break;
    sent = result.status == net::IoResult::failed ? out_.size() : sent + result.bytes;
  }
  out_.erase(0, sent);
  if (out_.empty() && out_.capacity() > kKeptCapacity) out_.shrink_to_fit();
  return out_.size() <= kMaxUnsent;
}

void FramedLink::close_gracefully() {
  if (!socket_) return;
  flush();
  socket_->reset_on_close(false);
  *this = FramedLink();
}

}  // namespace towline::tunnel
