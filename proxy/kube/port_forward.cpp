#include "proxy/kube/port_forward.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::kube {
namespace {

using io::Transfer;

constexpr std::array<char, 1> kDataChannel{0};
constexpr std::size_t kErrorChannel = 1;
constexpr std::size_t kLargestMessage = std::size_t{32} * 1024;
constexpr std::size_t kLongestError = 1000;
constexpr int kPiecesWithoutData = 64;
constexpr std::chrono::seconds kQuietBeforeClose{5};

}  // namespace

PortForward::PortForward(io::Loop& loop, std::unique_ptr<io::Socket> dialled, const Access& access, std::string space,
                         const std::string& pod, std::uint16_t port)
    : space_(std::move(space)), upgrade_("v4.channel.k8s.io"), quiet_(loop, [this] { on_quiet(); }) {
  const auto path =
      fmt::format("/api/v1/namespaces/{}/pods/{}/portforward?ports={}", space_, http::percent_encoded(pod), port);
  io::Observer& self = *this;
  exchange_ = std::make_unique<http::Exchange>(std::move(dialled), access.call(path, upgrade_.headers()), self);
  reset_on_close(true);
}

void PortForward::apply_linger(bool reset) {
  if (socket_) socket_->reset_on_close(reset);
}

void PortForward::yield() {
  if (socket_) socket_->yield();
}

void PortForward::on_ready() {
  if (exchange_) {
    if (error() || !exchange_->advance()) return;
    finish_upgrade(exchange_->outcome());
  } else if (full_) {
    // Any other failure is left for read() to find: a clean close may stand before it.
    full_ = !websocket_->flush();
    fail(socket_->error());
  }
  notify();
}

void PortForward::finish_upgrade(const http::Outcome& outcome) {
  if (!upgrade_.granted_by(outcome.response)) {
    reason_ = outcome.done() ? config::one_line(explain_refusal(outcome.response, "get", "pods/portforward", space_))
                             : "the API server: " + outcome.reason;
    fail(io::Error::refused());
    return;
  }
  socket_ = exchange_->release();
  websocket_ = std::make_unique<http::WebSocket>(*socket_, exchange_->unread());
  exchange_.reset();
  set_connected();
}

// `moved` once there is something in unread_.
Transfer::Status PortForward::receive() {
  for (int pieces = 0; pieces < kPiecesWithoutData; ++pieces) {
    auto [status, bytes, starts_message] = websocket_->receive();
    if (status != Transfer::moved) return status;
    if (starts_message) {
      channel_ = static_cast<unsigned char>(bytes.front());
      bytes.remove_prefix(1);
    }
    if (channel_ > kErrorChannel) return Transfer::failed;
    const auto preface = std::min(bytes.size(), preface_[channel_]);
    preface_[channel_] -= preface;
    bytes.remove_prefix(preface);
    if (channel_ == kErrorChannel) {
      reason_ += bytes.substr(0, kLongestError - reason_.size());
    } else if (!bytes.empty()) {
      unread_ = bytes;
      heard_ = true;
      return Transfer::moved;
    }
  }
  socket_->yield();
  return Transfer::blocked;
}

void PortForward::finish_input(Transfer::Status status) {
  quiet_.stop();
  // After our own Close, the pod may have had more to say.
  input_ = reason_.empty() && !closing_ ? status : Transfer::failed;
  pod_refused_ = !heard_ && config::lower(reason_).contains("connection refused");
  if (pod_refused_) reason_ = "the pod does not listen on that port yet";
  if (input_ == Transfer::failed) fail(closing_ ? io::Error::aborted() : io::Error::reset());
}

Transfer PortForward::read(std::span<char> buffer) {
  if (!websocket_) return {.status = error() ? Transfer::failed : Transfer::blocked};
  std::size_t total = 0;
  auto status = input_;
  while (status == Transfer::moved && total < buffer.size()) {
    if (unread_.empty()) status = receive();
    const auto count = unread_.copy(&buffer[total], buffer.size() - total);
    unread_.remove_prefix(count);
    total += count;
  }
  if (input_ == Transfer::moved && (status == Transfer::ended || status == Transfer::failed)) finish_input(status);
  hungry_ = status == Transfer::blocked;
  if (total == 0) return {.status = hungry_ ? status : input_};
  if (quiet_.running()) quiet_.start(kQuietBeforeClose);
  return {.status = Transfer::moved, .bytes = total};
}

Transfer PortForward::write(std::span<const char> bytes) {
  if (input_ != Transfer::moved) fail(io::Error::reset());
  if (error()) return {.status = Transfer::failed};
  if (!websocket_ || full_) return {};
  bytes = bytes.first(std::min(bytes.size(), kLargestMessage));
  websocket_->send(kDataChannel, bytes);
  full_ = !websocket_->flush();
  fail(socket_->error());
  return error() ? Transfer{.status = Transfer::failed} : Transfer{.status = Transfer::moved, .bytes = bytes.size()};
}

void PortForward::end_writing() {
  if (websocket_ && input_ == Transfer::moved && !closing_ && !quiet_.running()) quiet_.start(kQuietBeforeClose);
}

void PortForward::on_quiet() {
  if (!hungry_ || unsent() > 0) {
    quiet_.start(kQuietBeforeClose);
    return;
  }
  closing_ = true;
  websocket_->close();
  full_ = !websocket_->flush();
}

}  // namespace towline::kube
