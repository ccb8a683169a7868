#include "proxy/tunnel/agent/link_dialer.hpp"

#include <fmt/core.h>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kLongestProxyHead = 8192;

}  // namespace

Call::Call(io::Loop& loop, Plan plan, std::function<void(Outcome)> done)
    : loop_(loop), plan_(std::move(plan)), done_(std::move(done)), deadline_(loop, [this] {
        // A timer must outlive its callback.
        loop_.defer([alive = std::weak_ptr(alive_)] {
          if (const auto self = alive.lock()) (*self)->fail(std::string((*self)->dial_error_.text()));
        });
      }) {
  auto socket = io::Socket::connect(loop, plan_.to);
  dial_error_ = socket ? io::Error::timed_out() : socket.error();
  deadline_.start(socket ? timers::kHandshake : Duration{0});
  if (!socket) return;
  (*socket)->observe(*this);
  wire_ = Wire(std::move(*socket));
}

void Call::on_ready() {
  if (stage_ == Stage::dialling && !dial()) return;
  if (stage_ == Stage::proxy && !pass_proxy()) return;
  if (stage_ == Stage::handshake && !shake_hands()) return;
  if (stage_ == Stage::preamble && !read_preamble()) return;
  read_answer();
}

bool Call::dial() {
  const auto& socket = *wire_.socket();
  if (socket.error()) return fail(std::string(socket.error().text()));
  if (!socket.connected()) return false;
  if (plan_.proxy != nullptr) wire_.send(plan_.proxy->request);
  stage_ = plan_.proxy != nullptr ? Stage::proxy : Stage::handshake;
  return true;
}

bool Call::pass_proxy() {
  wire_.flush();
  // The gateway never speaks first, so all that comes is the proxy's.
  while (!proxy_head_.contains("\r\n\r\n") && !proxy_head_.contains("\n\n") && proxy_head_.size() < kLongestProxyHead) {
    std::array<char, 1024> buffer{};
    const auto result = wire_.socket()->read(buffer);
    if (result.status == io::Transfer::blocked) return false;
    if (result.status != io::Transfer::moved) return fail("the proxy closed the connection");
    proxy_head_.append(buffer.data(), result.bytes);
  }
  if (const auto objection = HttpProxy::objection(proxy_head_)) return fail(*objection);
  stage_ = Stage::handshake;
  return true;
}

bool Call::shake_hands() {
  if (plan_.identity != nullptr && tls_ == nullptr) {
    auto tls =
        std::make_unique<tls::TlsSocket>(*plan_.identity, tls::TlsSocket::Role::client, std::move(wire_.socket()));
    tls->observe(*this);
    tls_ = tls.get();
    wire_ = Wire(std::move(tls));
  }
  if (tls_ != nullptr && !tls_->shake_hands()) {
    return tls_->error() &&
           fail(fmt::format("no TLS handshake: {}; is that the gateway's port?", tls_->error().text()));
  }
  if (tls_ != nullptr && tls_->peer() != plan_.gateway) {
    return fail("it has another key than the gateway that made the token", Failure::Kind::other_key);
  }
  wire_.send(plan_.preamble.encode());
  if (plan_.login) {
    plan_.before_login();
    wire_.send(*plan_.login);
  }
  stage_ = Stage::preamble;
  return true;
}

bool Call::read_preamble() {
  wire_.flush();
  const auto received = wire_.read_preamble();
  if (!received) return fail(received.error());
  const auto& preamble = *received;
  if (!preamble) return false;
  if (preamble->version != kVersion) {
    return fail(fmt::format("it speaks version {} of the tunnel protocol, and this agent version {}", preamble->version,
                            kVersion),
                Failure::Kind::other_version);
  }
  plan_.preamble = *preamble;
  stage_ = Stage::answer;
  return true;
}

void Call::read_answer() {
  const auto received = plan_.login ? wire_.read_frame() : Frame();
  if (!received) fail(received.error());
  auto frame = received.value_or(std::nullopt);
  if (!frame) return;
  wire_.socket()->ignore();
  const auto done = std::exchange(done_, nullptr);
  done(Answer{.wire = std::move(wire_), .nonce = plan_.preamble.value, .frame = std::move(*frame)});
}

bool Call::fail(std::string reason, Failure::Kind kind) {
  wire_ = Wire();
  if (done_) std::exchange(done_, nullptr)(std::unexpected(Failure{.reason = std::move(reason), .kind = kind}));
  return false;
}

}  // namespace towline::tunnel
