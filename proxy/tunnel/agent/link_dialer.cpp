#include "proxy/tunnel/agent/link_dialer.hpp"

#include <fmt/core.h>

#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kMaxProxyHead = 8192;

}  // namespace

LinkDialer::LinkDialer(event::Loop& loop, Options options, std::function<void(Outcome)> done)
    : loop_(loop), options_(std::move(options)), done_(std::move(done)), deadline_(loop, [this] {
        // A timer must outlive its callback.
        loop_.defer([alive = std::weak_ptr(alive_)] {
          if (const auto self = alive.lock()) (*self)->fail(std::string((*self)->dial_error_.text()));
        });
      }) {
  auto socket = net::Socket::connect(loop, options_.to);
  dial_error_ = socket ? Error::timed_out() : socket.error();
  deadline_.start(socket ? timers::kHandshake : Duration{0});
  if (!socket) return;
  (*socket)->set_callbacks(*this);
  link_ = FramedLink(std::move(*socket));
}

void LinkDialer::on_ready() {
  if (stage_ == Stage::dialling && !dial()) return;
  if (stage_ == Stage::proxy && !pass_proxy()) return;
  if (stage_ == Stage::handshake && !handshake()) return;
  if (stage_ == Stage::preamble && !read_preamble()) return;
  read_answer();
}

bool LinkDialer::dial() {
  const auto& socket = *link_.socket();
  if (socket.error()) return fail(std::string(socket.error().text()));
  if (!socket.connected()) return false;
  if (options_.proxy != nullptr) link_.send(options_.proxy->request);
  stage_ = options_.proxy != nullptr ? Stage::proxy : Stage::handshake;
  return true;
}

bool LinkDialer::pass_proxy() {
  link_.flush();
  // The gateway never speaks first, so all that comes is the proxy's.
  while (!proxy_head_.contains("\r\n\r\n") && !proxy_head_.contains("\n\n") && proxy_head_.size() < kMaxProxyHead) {
    std::array<char, 1024> buffer{};
    const auto result = link_.socket()->read(buffer);
    if (result.status == net::IoResult::blocked) return false;
    if (result.status != net::IoResult::moved) return fail("the proxy closed the connection");
    proxy_head_.append(buffer.data(), result.bytes);
  }
  if (const auto objection = egress::HttpProxy::objection(proxy_head_)) return fail(*objection);
  stage_ = Stage::handshake;
  return true;
}

bool LinkDialer::handshake() {
  if (options_.identity != nullptr && tls_ == nullptr) {
    auto tls =
        std::make_unique<tls::TlsSocket>(*options_.identity, tls::TlsSocket::Role::client, std::move(link_.socket()));
    tls->set_callbacks(*this);
    tls_ = tls.get();
    link_ = FramedLink(std::move(tls));
  }
  if (tls_ != nullptr && !tls_->handshake()) {
    return tls_->error() &&
           fail(fmt::format("no TLS handshake: {}; is that the gateway's port?", tls_->error().text()));
  }
  if (tls_ != nullptr && tls_->peer() != options_.gateway) {
    return fail("it has another key than the gateway that made the token", Failure::Kind::other_key);
  }
  link_.send(options_.preamble.encode());
  if (options_.login) {
    options_.before_login();
    link_.send(*options_.login);
  }
  stage_ = Stage::preamble;
  return true;
}

bool LinkDialer::read_preamble() {
  link_.flush();
  const auto received = link_.read_preamble();
  if (!received) return fail(received.error());
  const auto& preamble = *received;
  if (!preamble) return false;
  if (preamble->version != kVersion) {
    return fail(fmt::format("it speaks version {} of the tunnel protocol, and this agent version {}", preamble->version,
                            kVersion),
                Failure::Kind::other_version);
  }
  options_.preamble = *preamble;
  stage_ = Stage::answer;
  return true;
}

void LinkDialer::read_answer() {
  const auto received = options_.login ? link_.read_frame() : Frame();
  if (!received) fail(received.error());
  auto frame = received.value_or(std::nullopt);
  if (!frame) return;
  link_.socket()->clear_callbacks();
  const auto done = std::exchange(done_, nullptr);
  done(Answer{.framed = std::move(link_), .nonce = options_.preamble.value, .frame = std::move(*frame)});
}

bool LinkDialer::fail(std::string reason, Failure::Kind kind) {
  link_ = FramedLink();
  if (done_) std::exchange(done_, nullptr)(std::unexpected(Failure{.reason = std::move(reason), .kind = kind}));
  return false;
}

}  // namespace towline::tunnel
