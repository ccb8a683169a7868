#include "proxy/target/health_check.hpp"

#include "proxy/http/exchange.hpp"
#include "proxy/net/remote_connect.hpp"

namespace towline::target {
namespace {

constexpr std::chrono::seconds kCheckLimit{2};
constexpr std::chrono::milliseconds kWaitForDestinations{100};

}  // namespace

class HealthCheck::Probe final : net::SocketCallbacks {
 public:
  Probe(HealthCheck& check, Destination destination, std::unique_ptr<net::Socket> socket)
      : check_(check), destination_(std::move(destination)), socket_(std::move(socket)) {
    socket_->set_callbacks(*this);
    if (socket_->connected()) socket_->yield();
  }
  Probe(const Probe&) = delete;
  Probe& operator=(const Probe&) = delete;
  ~Probe() { close(); }

  // Records the result, closes the connection, and hands this object to the loop for deletion.
  void finish(std::string_view fault, bool silent = false) {
    check_.loop_.deferred_delete(check_.probes_, *this);
    if (check_.probes_.empty()) check_.timer_.start(check_.options_.interval);
    check_.record_result(destination_, fault, silent, exchange_ && exchange_->outcome().certificate);
    close();  // last, since `fault` may point into the connection
  }

 private:
  void on_ready() override {
    if (!exchange_) on_connected();
    if (!exchange_ || !exchange_->advance()) return;
    const auto& outcome = exchange_->outcome();
    const auto& health = check_.options_.health;
    // A certificate passes a TLS check even if the handshake fails, as it does when the server wants a client
    // certificate.
    if (health.kind == config::HealthConfig::Kind::tls && outcome.certificate) {
      finish("");
    } else if (!outcome.done()) {
      finish(outcome.reason.empty() ? outcome.error.text() : outcome.reason);
    } else {
      finish(outcome.response.status < 500 ? "" : fmt::format("{} says {}", health.path, outcome.response.status));
    }
  }

  void on_connected() {
    const auto& target = *check_.target_;
    const auto& [health, interval, server] = check_.options_;
    if (socket_->connected() && !std::exchange(header_sent_, true))
      std::ignore = target.provider().send_proxy_header(*socket_, target.probe_client());
    const auto state = net::connect_state(*socket_);
    if (socket_->error() || state == net::ConnectState::refused) {
      finish(socket_->failure_reason().empty() ? "the stream was reset" : socket_->failure_reason());
      return;
    }
    const bool tcp = health.kind == config::HealthConfig::Kind::tcp;
    if (!socket_->connected() || (tcp && state == net::ConnectState::pending)) return;
    // towline does not know the cluster's CA, and a check sends nothing secret.
    const auto path = health.kind == config::HealthConfig::Kind::https ? health.path : "";
    const auto call = http::unverified_get({.address = {}, .port = target.port()}, server, path);
    if (tcp || !call) {
      finish("");
      return;
    }
    net::SocketCallbacks& self = *this;
    exchange_ = std::make_unique<http::Exchange>(std::move(socket_), *call, self);
  }

  // A server that has answered gets a FIN, since it would log a reset as an error.
  void close() {
    if (!socket_ && !exchange_) return;
    const bool answered = exchange_ ? exchange_->outcome().done() : socket_->connected();
    if (exchange_) socket_ = exchange_->release();
    if (answered) socket_->shutdown_write();
    socket_->reset_on_close(!answered);
    socket_.reset();
    exchange_.reset();
  }

  HealthCheck& check_;
  Destination destination_;
  std::unique_ptr<net::Socket> socket_;
  std::unique_ptr<http::Exchange> exchange_;
  bool header_sent_ = false;
};

HealthCheck::HealthCheck(event::Loop& loop, std::shared_ptr<Target> target, const LocalAddresses& local_addresses,
                         Options options, std::function<void(const CheckFailure&)> on_check_failure)
    : loop_(loop),
      target_(std::move(target)),
      local_addresses_(local_addresses),
      options_(std::move(options)),
      on_check_failure_(std::move(on_check_failure)),
      timer_(loop, [this] { probes_.empty() ? begin_round() : end_round(); }) {}

HealthCheck::~HealthCheck() = default;

void HealthCheck::start() {
  if (!timer_.running()) timer_.start(Duration{0});
}

void HealthCheck::stop() {
  timer_.stop();
  probes_.clear();
}

void HealthCheck::begin_round() {
  auto& provider = target_->provider();
  const auto destinations = provider.destinations();
  const bool pending = destinations.empty() && provider.resolving() && waited_ < kCheckLimit;
  waited_ += pending ? kWaitForDestinations : Duration{0};
  if (destinations.empty() && !pending) target_->record_unresolved();
  for (const auto& destination : destinations) {
    if (const auto to = provider.endpoint(destination, target_->port()); to && local_addresses_.is_own_listener(*to)) {
      target_->record_loop(destination);
    } else if (auto socket = provider.connect(destination, target_->port(), target_->probe_client())) {
      probes_.emplace_back(*this, destination, std::move(*socket));
    } else if (socket.error().error.kind() != Error::Kind::exhausted) {
      record_result(destination, socket.error().reason, false, false);
    }
  }
  const auto pause = pending ? kWaitForDestinations : options_.interval;
  timer_.start(probes_.empty() ? pause : kCheckLimit);
}

void HealthCheck::end_round() {
  while (!probes_.empty())
    probes_.front().finish(fmt::format("no answer to its check in {}", duration_text(kCheckLimit)), true);
}

void HealthCheck::record_result(const Destination& destination, std::string_view fault, bool silent, bool replied) {
  if (const auto failures = target_->record_checked(destination, fault, replied); failures > 0)
    on_check_failure_({.candidate = {.target = target_.get(), .destination = destination},
                       .silent = silent,
                       .certain = failures == 2});
}

}  // namespace towline::target
