#include "proxy/kube/port_forward.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "proxy/base/text.hpp"
#include "proxy/event/timer.hpp"
#include "proxy/http/websocket.hpp"
#include "proxy/net/remote_connect.hpp"

namespace towline::kube {
namespace {

using net::IoResult;

constexpr std::array<char, 1> kDataChannel{0};
constexpr std::size_t kErrorChannel = 1;
constexpr std::size_t kMaxFramePayload = std::size_t{32} * 1024;
constexpr std::size_t kMaxError = 1000;
constexpr int kPiecesWithoutData = 64;
constexpr std::chrono::seconds kQuietBeforeClose{5};
// As kubectl does, since a balancer in front of the API server closes a connection that carries nothing.
constexpr std::chrono::seconds kQuietBeforePing{5};

class PortForward final : public net::Socket, net::RemoteConnect, net::SocketCallbacks {
 public:
  PortForward(event::Loop& loop, std::unique_ptr<net::Socket> dialled, const ApiAccess& access,
              std::string namespace_name, const std::string& path)
      : namespace_name_(std::move(namespace_name)),
        quiet_(loop, [this] { on_quiet(); }),
        ping_(loop, [this] { ping(); }) {
    net::SocketCallbacks& self = *this;
    exchange_ = std::make_unique<http::Exchange>(std::move(dialled), access.call(path, upgrade_), self);
    reset_on_close(true);
  }

  IoResult read(std::span<char> buffer) override {
    if (!websocket_) return {.status = error() ? IoResult::failed : IoResult::blocked};
    std::size_t total = 0;
    auto status = input_;
    while (status == IoResult::moved && total < buffer.size()) {
      if (unread_.empty()) status = receive();
      const auto count = unread_.copy(&buffer[total], buffer.size() - total);
      unread_.remove_prefix(count);
      total += count;
    }
    if (input_ == IoResult::moved && (status == IoResult::ended || status == IoResult::failed)) finish_input(status);
    read_blocked_ = status == IoResult::blocked;
    if (total == 0) return {.status = read_blocked_ ? status : input_};
    if (quiet_.running()) quiet_.start(kQuietBeforeClose);
    ping_.start(kQuietBeforePing);
    return {.status = IoResult::moved, .bytes = total};
  }

  IoResult write(std::span<const char> bytes) override {
    if (input_ != IoResult::moved) fail(Error::reset());
    if (error()) return {.status = IoResult::failed};
    if (!websocket_ || full_) return {};
    bytes = bytes.first(std::min(bytes.size(), kMaxFramePayload));
    websocket_->send(kDataChannel, bytes);
    full_ = !websocket_->flush();
    fail(socket_->error());
    return error() ? IoResult{.status = IoResult::failed} : IoResult{.status = IoResult::moved, .bytes = bytes.size()};
  }

  // Port-forward has no half-close, so this closes both directions once the pod has been quiet for 5 s.
  void shutdown_write() override {
    if (websocket_ && input_ == IoResult::moved && !closing_ && !quiet_.running()) quiet_.start(kQuietBeforeClose);
  }

  void yield() override {
    if (socket_) socket_->yield();
  }

  [[nodiscard]] std::size_t unsent() const override { return websocket_ ? websocket_->unsent() : 0; }
  net::RemoteConnect* remote_connect() override { return this; }
  [[nodiscard]] net::ConnectState connect_state() const override {
    return pod_refused_ ? net::ConnectState::refused : net::ConnectState::unproven;
  }
  [[nodiscard]] std::string_view failure_reason() const override { return reason_.empty() ? error().text() : reason_; }

 private:
  void apply_linger(bool reset) override {
    if (socket_) socket_->reset_on_close(reset);
  }

  void on_ready() override {
    if (exchange_) {
      if (error() || !exchange_->advance()) return;
      finish_upgrade(exchange_->outcome());
    } else if (full_) {
      // Only a socket error fails here. Any other failure is left for read() to find, since a clean close may come
      // before it in the input.
      full_ = !websocket_->flush();
      fail(socket_->error());
    }
    notify();
  }

  void finish_upgrade(const http::ExchangeResult& outcome) {
    if (!http::grants_upgrade(outcome.response, upgrade_)) {
      reason_ = outcome.done() ? one_line(explain_refusal(outcome.response, "get", "pods/portforward", namespace_name_))
                               : "the API server: " + outcome.reason;
      fail(Error::refused());
      return;
    }
    socket_ = exchange_->release();
    websocket_ = std::make_unique<http::WebSocket>(*socket_, exchange_->unread());
    exchange_.reset();
    set_connected();
    ping_.start(kQuietBeforePing);
  }

  // Reads from the WebSocket, and collects the error channel's text in reason_. Returns `moved` once unread_ has data.
  IoResult::Status receive() {
    for (int pieces = 0; pieces < kPiecesWithoutData; ++pieces) {
      auto [status, bytes, starts_message] = websocket_->receive();
      if (status != IoResult::moved) return status;
      if (starts_message) {
        channel_ = static_cast<unsigned char>(bytes.front());
        bytes.remove_prefix(1);
      }
      if (channel_ > kErrorChannel) return IoResult::failed;
      const auto preface = std::min(bytes.size(), preface_[channel_]);
      preface_[channel_] -= preface;
      bytes.remove_prefix(preface);
      if (channel_ == kErrorChannel) {
        reason_ += bytes.substr(0, kMaxError - reason_.size());
      } else if (!bytes.empty()) {
        unread_ = bytes;
        heard_ = true;
        return IoResult::moved;
      }
    }
    socket_->yield();
    return IoResult::blocked;
  }

  void finish_input(IoResult::Status status) {
    quiet_.stop();
    // An end after our own Close frame counts as a failure, since the pod may have had more to send.
    input_ = reason_.empty() && !closing_ ? status : IoResult::failed;
    pod_refused_ = !heard_ && lower(reason_).contains("connection refused");
    if (pod_refused_) reason_ = "the pod does not listen on that port yet";
    if (input_ == IoResult::failed) fail(closing_ ? Error::aborted() : Error::reset());
  }

  void ping() {
    if (input_ != IoResult::moved || error() || closing_ || quiet_.running()) return;
    ping_.start(kQuietBeforePing);
    // With input still unread, the server may have closed already. It would answer a ping with a reset, and drop the
    // rest.
    if (!read_blocked_ || full_) return;
    websocket_->ping();
    // The container runtime closes a port-forward after 4 idle hours. It counts an empty message, but not a ping.
    websocket_->send({}, {});
    full_ = !websocket_->flush();
  }

  void on_quiet() {
    if (!read_blocked_ || unsent() > 0) {
      quiet_.start(kQuietBeforeClose);
      return;
    }
    closing_ = true;
    websocket_->close();
    full_ = !websocket_->flush();
  }

  std::string namespace_name_;
  http::Headers upgrade_ = http::upgrade_headers("v4.channel.k8s.io");
  std::unique_ptr<http::Exchange> exchange_;
  std::unique_ptr<net::Socket> socket_;
  std::unique_ptr<http::WebSocket> websocket_;
  event::Timer quiet_;
  event::Timer ping_;
  std::string_view unread_;
  std::string reason_;
  std::array<std::size_t, 2> preface_{2, 2};  // bytes left to skip: each channel starts with the port number
  std::size_t channel_ = 0;
  IoResult::Status input_ = IoResult::moved;  // `ended` or `failed` once it is over
  bool read_blocked_ = false;
  bool heard_ = false;
  bool full_ = false;
  bool closing_ = false;
  bool pod_refused_ = false;
};

}  // namespace

std::unique_ptr<net::Socket> forward_port(event::Loop& loop, std::unique_ptr<net::Socket> dialled,
                                          const ApiAccess& access, const std::string& namespace_name,
                                          const std::string& pod, std::uint16_t port) {
  const auto path = fmt::format("/api/v1/namespaces/{}/pods/{}/portforward?ports={}", namespace_name,
                                http::percent_encoded(pod), port);
  return std::make_unique<PortForward>(loop, std::move(dialled), access, namespace_name, path);
}

}  // namespace towline::kube
