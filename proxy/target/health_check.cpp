#include "proxy/target/health_check.hpp"

#include <algorithm>

namespace towline::target {
namespace {

constexpr std::chrono::seconds kCheckLimit{2};
constexpr std::chrono::milliseconds kWaitForPlaces{100};

// The cluster's CA is not ours to know, and nothing secret is sent.
const std::expected<tls::Client, std::string>& trusting_client() {
  static const auto client = tls::Client::create({.verify = false, .authority = "", .certificate = "", .key = ""});
  return client;
}

}  // namespace

HealthCheck::HealthCheck(io::Loop& loop, std::shared_ptr<Target> target, const ThisHost& this_host, Setting setting,
                         std::function<void(const Fall&)> on_fall)
    : loop_(loop),
      target_(std::move(target)),
      this_host_(this_host),
      setting_(std::move(setting)),
      on_fall_(std::move(on_fall)),
      timer_(loop, [this] { probes_.empty() ? begin_round() : end_round(); }) {}

void HealthCheck::start() {
  if (!timer_.running()) timer_.start(Duration{0});
}

void HealthCheck::stop() {
  timer_.stop();
  probes_.clear();
}

void HealthCheck::begin_round() {
  auto& source = target_->source();
  const auto places = source.places();
  const bool awaited = places.empty() && source.looking() && waited_ < kCheckLimit;
  waited_ += awaited ? kWaitForPlaces : Duration{0};
  if (places.empty() && !awaited) target_->note_unresolved();
  for (const auto& place : places) {
    if (const auto to = source.endpoint(place, target_->port()); to && this_host_.leads_back(*to)) {
      target_->note_loop(place);
    } else if (auto socket = source.connect(place, target_->port(), target_->own_call())) {
      probes_.emplace_back(*this, place, std::move(*socket));
    } else if (socket.error().error.kind() != io::Error::Kind::exhausted) {
      note(place, socket.error().reason, false, false);
    }
  }
  const auto pause = awaited ? kWaitForPlaces : setting_.interval;
  timer_.start(probes_.empty() ? pause : kCheckLimit);
}

void HealthCheck::end_round() {
  for (auto& probe : probes_) {
    if (!probe.done())
      probe.finish(fmt::format("no answer to its check in {}", config::duration_text(kCheckLimit)), true);
  }
  probes_.clear();
  timer_.start(setting_.interval);
}

void HealthCheck::note(const Place& place, std::string_view fault, bool silent, bool replied) {
  if (const auto failures = target_->note_checked(place, fault, replied); failures > 0)
    on_fall_({.candidate = {.target = target_.get(), .place = place}, .silent = silent, .certain = failures == 2});
}

HealthCheck::Probe::Probe(HealthCheck& check, Place place, std::unique_ptr<io::Socket> socket)
    : check_(check), place_(std::move(place)), socket_(std::move(socket)) {
  socket_->observe(*this);
  if (socket_->connected()) socket_->yield();
}

// A server logs a reset.
HealthCheck::Probe::~Probe() {
  const bool answered = exchange_ ? exchange_->outcome().done() : socket_->connected();
  if (exchange_) socket_ = exchange_->release();
  if (answered) socket_->end_writing();
  socket_->reset_on_close(!answered);
}

void HealthCheck::Probe::finish(std::string_view fault, bool silent) {
  done_ = true;
  if (std::ranges::all_of(check_.probes_, &Probe::done)) check_.timer_.start(Duration{0});
  check_.note(place_, fault, silent, exchange_ && exchange_->outcome().certificate);
}

void HealthCheck::Probe::on_ready() {
  if (!done_ && !exchange_) on_connected();
  if (done_ || !exchange_ || !exchange_->advance()) return;
  const auto& outcome = exchange_->outcome();
  const auto& health = check_.setting_.health;
  // A server that wants a client's certificate has shown its own by then.
  if (health.kind == config::Health::Kind::tls && outcome.certificate) {
    finish("");
  } else if (!outcome.done()) {
    finish(outcome.reason.empty() ? outcome.error.text() : outcome.reason);
  } else {
    finish(outcome.response.status < 500 ? "" : fmt::format("{} says {}", health.path, outcome.response.status));
  }
}

void HealthCheck::Probe::on_connected() {
  const auto& target = *check_.target_;
  const auto& [health, interval, server] = check_.setting_;
  if (socket_->connected() && !std::exchange(announced_, true))
    std::ignore = target.source().announce(*socket_, target.own_call());
  const auto reach = socket_->reach();
  if (socket_->error() || reach == io::Socket::Reach::refused) {
    finish(socket_->refusal().empty() ? "the stream was reset" : socket_->refusal());
  } else if (!socket_->connected() ||
             (reach == io::Socket::Reach::pending && health.kind == config::Health::Kind::tcp)) {
    return;
  } else if (const auto& client = trusting_client(); health.kind == config::Health::Kind::tcp || !client) {
    finish("");
  } else {
    const auto request = health.kind == config::Health::Kind::https
                             ? http::get_request(config::host_and_port(server, target.port()), health.path)
                             : "";
    io::Observer& self = *this;
    exchange_ = std::make_unique<http::Exchange>(
        std::move(socket_), http::Call{.to = {}, .tls = *client, .server = server, .request = request}, self);
  }
}

}  // namespace towline::target
