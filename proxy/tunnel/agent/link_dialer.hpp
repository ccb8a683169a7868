#pragma once

#include "proxy/egress/http_proxy.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/tunnel/protocol/framed_link.hpp"
#include "tls/tls_socket.hpp"

namespace towline::tunnel {

// An agent's new link, from the dial to the gateway's answer.
class Call final : io::Observer {
 public:
  struct Plan {
    config::Endpoint to;  // the proxy, if there is one
    const HttpProxy* proxy = nullptr;
    const tls::Identity* identity = nullptr;  // null for a link without TLS
    tls::Digest gateway{};
    Preamble preamble;
    std::optional<Login> login;
    std::function<void()> before_login;  // it must not destroy this Call
  };

  struct Answer {
    Wire wire;
    tls::Secret nonce{};
    Frame frame;  // to a login
  };

  struct Failure {
    enum class Kind : std::uint8_t { network, other_key, other_version };

    std::string reason;
    Kind kind = Kind::network;
  };

  using Outcome = std::expected<Answer, Failure>;

  // `done` is called once, never from within this, and may destroy the Call.
  Call(io::Loop& loop, Plan plan, std::function<void(Outcome)> done);

 private:
  enum class Stage : std::uint8_t { dialling, proxy, handshake, preamble, answer };

  void on_ready() override;
  // Each is true when its stage is over. After false, this may be gone.
  bool dial();
  bool pass_proxy();
  bool shake_hands();
  bool read_preamble();
  void read_answer();
  bool fail(std::string reason, Failure::Kind kind = Failure::Kind::network);

  io::Loop& loop_;
  Plan plan_;
  std::function<void(Outcome)> done_;
  Wire wire_;
  tls::TlsSocket* tls_ = nullptr;
  std::string proxy_head_;
  io::Error dial_error_;
  Stage stage_ = Stage::dialling;
  std::shared_ptr<Call*> alive_ = std::make_shared<Call*>(this);
  io::Timer deadline_;
};

}  // namespace towline::tunnel
