#include "proxy/target/target.hpp"

namespace towline::target {
namespace {

// A failing destination is ejected for as long as it has been failing, within these bounds.
constexpr Duration kMinEjection = std::chrono::seconds(1);
constexpr Duration kMaxEjection = std::chrono::seconds(10);
constexpr Duration kStaleAfter = std::chrono::seconds(2);
constexpr unsigned kLogBurst = 4;

}  // namespace

std::string Candidate::text() const {
  return target->provider().describe(destination, target->port());
}

Target::Target(event::Loop& loop, std::shared_ptr<Provider> provider, Options options)
    : loop_(loop),
      provider_(std::move(provider)),
      label_(std::move(options.label)),
      port_(options.port),
      optional_(options.optional),
      proxy_protocol_(options.proxy_protocol),
      draining_(options.draining),
      quiet_(options.quiet),
      log_(loop, kLogBurst) {}

std::shared_ptr<Target> Target::for_offset(std::uint16_t offset) const {
  const auto port = static_cast<std::uint16_t>(port_ + offset);
  const auto own = provider_->for_port(port);
  return std::make_shared<Target>(
      loop_, own ? own : provider_,
      Options{.label = label_, .port = port, .proxy_protocol = proxy_protocol_, .draining = draining_, .quiet = true});
}

void Target::write_log(log::Level level, std::string message) {
  if (quiet_) {
    log::debug("port {}: {}", port_, message);
  } else {
    log_.write(level, std::move(message));
  }
}

bool Target::ejected(const Destination& destination) const {
  const auto found = failures_.find(destination);
  return (found != failures_.end() && loop_.now() < found->second.ejected_until) ||
         failed_checks_.contains(destination);
}

bool Target::hangs_up(const Destination& destination) const {
  const auto found = failures_.find(destination);
  return found != failures_.end() && found->second.hangs_up;
}

bool Target::stale() const {
  return (state_ == State::unknown || loop_.now() - heard_at_ > kStaleAfter) && !provider_->destinations().empty();
}

bool Target::has_available() const {
  return !draining() && !std::ranges::all_of(provider_->destinations(),
                                             [this](const auto& destination) { return ejected(destination); });
}

// A datagram to the wrong address is lost, so a name's addresses do not take turns. Until one has replied, IPv4 goes
// first, since many UDP servers, and the kernel's VXLAN, listen on nothing else.
Destination Target::preferred() const {
  return std::ranges::min(provider_->destinations(), {}, [this](const Destination& each) {
    const auto* address = std::get_if<IpAddress>(&each);
    return std::tuple(ejected(each), each != last_to_reply_, address != nullptr && !address->is_v4(), each);
  });
}

std::vector<Candidate> Target::candidates(bool leading) {
  std::vector<Candidate> result;
  if (draining()) return result;
  for (const auto& destination : provider_->destinations()) {
    result.push_back({.target = this, .destination = destination});
  }
  if (result.empty()) provider_->refresh();
  const auto ejected_tail = std::ranges::partition(result, [this](const auto& c) { return !ejected(c.destination); });
  if (const auto count = result.size() - ejected_tail.size(); leading && count > 0) {
    std::rotate(result.begin(), result.begin() + static_cast<std::ptrdiff_t>(rotation_++ % count),
                ejected_tail.begin());
  }
  return result;
}

Target::Failure& Target::eject(const Destination& destination) {
  const auto now = loop_.now();
  std::erase_if(failures_, [this](const auto& old) { return !has(old.first); });
  auto& failure = failures_.try_emplace(destination, Failure{.since = now}).first->second;
  failure.ejected_until = now + std::clamp(now - failure.since, kMinEjection, kMaxEjection);
  return failure;
}

void Target::record_attempt(const Destination& destination) {
  // Extends the ejection, so that one client tests whether the destination is back while the others still avoid it.
  if (failures_.contains(destination)) eject(destination);
}

void Target::record_reply(const Destination& destination) {
  heard_at_ = loop_.now();
  if (failed_checks_.contains(destination)) return;
  failures_.erase(destination);
  last_to_reply_ = destination;
  const auto fails = [this](const auto& other) { return failures_.contains(other); };
  if (!last_error_.empty() && std::ranges::none_of(provider_->destinations(), fails)) last_error_.clear();
  in_use_ = true;
  if (std::exchange(state_, State::up) != State::up)
    write_log(log::Level::info, fmt::format("target {} answers", label_));
}

void Target::record_failure(const Destination& destination, std::string_view reason) {
  eject(destination).hangs_up = false;
  report_down(reason);
}

void Target::record_hang_up(const Destination& destination, std::string_view reason) {
  auto& failure = eject(destination);
  failure.hangs_up = true;
  failure.hung_up_at = loop_.now();
  report_down(reason);
}

void Target::record_loop(const Destination& destination) {
  provider_->refresh();
  if (std::exchange(eject(destination).loops, true)) return;
  state_ = State::down;
  last_error_ = "it leads back to this relay";
  write_log(log::Level::error, fmt::format("target {} now leads back to this relay, at {}, so it is not dialled there; "
                                           "point it at the controller itself",
                                           label_, provider_->describe(destination, port_)));
}

void Target::record_unanswered(const Destination& destination) {
  failures_.erase(destination);
  if (last_to_reply_ == destination) last_to_reply_.reset();
  if (state_ != State::down) return;
  state_ = State::unknown;
  last_error_.clear();
  write_log(log::Level::info, fmt::format("target {} no longer refuses", label_));
}

// Only a client can show that a destination has stopped hanging up, so without one a hang-up expires after
// kMaxEjection.
void Target::record_accepted(const Destination& destination) {
  heard_at_ = loop_.now();
  if (!hangs_up(destination) || loop_.now() > failures_.at(destination).hung_up_at + kMaxEjection)
    record_reply(destination);
}

unsigned Target::record_checked(const Destination& destination, std::string_view fault, bool replied) {
  std::erase_if(failed_checks_, [this](const auto& old) { return !has(old.first); });
  in_use_ = in_use_ || replied;
  if (fault.empty()) {
    failed_checks_.erase(destination);
    replied ? record_reply(destination) : record_accepted(destination);
    return 0;
  }
  record_failure(destination, fault);
  auto& failed = failed_checks_[destination];
  failed.fault = fault;
  if (failed.count == 0 && state_ == State::up)
    write_log(log::Level::warning, fmt::format("target {} fails its check at {}: {}", label_,
                                               provider_->describe(destination, port_), fault));
  return ++failed.count;
}

std::vector<std::string> Target::partial_faults() const {
  std::vector<std::string> faults;
  for (const auto& [destination, failed] : failed_checks_) {
    if (state_ == State::up)
      faults.push_back(fmt::format("{} at {}: {}", label_, provider_->describe(destination, port_), failed.fault));
  }
  return faults;
}

void Target::report_down(std::string_view reason) {
  heard_at_ = loop_.now();
  last_error_ = reason;
  provider_->refresh();
  const bool all_fail =
      std::ranges::all_of(provider_->destinations(), [this](const auto& a) { return failures_.contains(a); });
  if (!all_fail || provider_->pending()) return;
  if (std::exchange(reason_, reason) == reason && state_ == State::down) return;
  const bool expected = unused();
  state_ = State::down;
  write_log(expected ? log::Level::info : log::Level::warning,
            fmt::format("target {} does not answer: {}{}", label_, reason,
                        expected ? " (no matter, unless you use this default port)" : ""));
}

}  // namespace towline::target
