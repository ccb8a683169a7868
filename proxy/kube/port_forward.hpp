#pragma once

#include <array>
#include <optional>

#include "proxy/event/timer.hpp"
#include "proxy/http/websocket.hpp"
#include "proxy/kube/credentials.hpp"
#include "proxy/net/remote_connect.hpp"

namespace towline::kube {

// A connection to a pod, through the API server's port-forward. It is connected() once the server has agreed, which is
// before the pod is dialled.
class PortForward final : public net::Socket, net::RemoteConnect, net::SocketCallbacks {
 public:
  // `dialled` is a socket that is connecting to the API server, at `access.to`.
  PortForward(event::Loop& loop, std::unique_ptr<net::Socket> dialled, const ApiAccess& access,
              std::string namespace_name, const std::string& pod, std::uint16_t port);

  net::IoResult read(std::span<char> buffer) override;
  net::IoResult write(std::span<const char> bytes) override;
  // Port-forward has no half-close, so this closes both directions once the pod has been quiet for 5 s.
  void shutdown_write() override;
  [[nodiscard]] std::size_t unsent() const override { return websocket_ ? websocket_->unsent() : 0; }
  void yield() override;
  net::RemoteConnect* remote_connect() override { return this; }
  [[nodiscard]] net::ConnectState connect_state() const override {
    return pod_refused_ ? net::ConnectState::refused : net::ConnectState::unproven;
  }
  [[nodiscard]] std::string_view failure_reason() const override { return reason_.empty() ? error().text() : reason_; }

 private:
  void on_ready() override;
  void apply_linger(bool reset) override;
  void finish_upgrade(const http::ExchangeResult& outcome);
  net::IoResult::Status receive();
  void finish_input(net::IoResult::Status status);
  void on_quiet();
  void ping();

  std::string namespace_name_;
  http::Upgrade upgrade_;
  std::unique_ptr<http::Exchange> exchange_;
  std::unique_ptr<net::Socket> socket_;
  std::unique_ptr<http::WebSocket> websocket_;
  event::Timer quiet_;
  event::Timer ping_;
  std::string_view unread_;
  std::string reason_;
  std::array<std::size_t, 2> preface_{2, 2};  // bytes left to skip: each channel starts with the port number
  std::size_t channel_ = 0;
  net::IoResult::Status input_ = net::IoResult::moved;  // `ended` or `failed` once it is over
  bool read_blocked_ = false;
  bool heard_ = false;
  bool full_ = false;
  bool closing_ = false;
  bool pod_refused_ = false;
};

}  // namespace towline::kube
