#include "proxy/target/target.hpp"

#include <algorithm>

namespace towline::target {
namespace {

// A failing address rests for as long as it has been failing, within these bounds.
constexpr Duration kShortestRest = std::chrono::seconds(1);
constexpr Duration kLongestRest = std::chrono::seconds(10);
constexpr unsigned kLogBurst = 4;

}  // namespace

Target::Target(io::Loop& loop, Host& host, std::string label, std::uint16_t port, bool optional)
    : loop_(loop), host_(host), label_(std::move(label)), port_(port), optional_(optional), log_(loop, kLogBurst) {}

bool Target::resting(const config::IpAddress& address) const {
  const auto found = failures_.find(address);
  return found != failures_.end() && loop_.now() < found->second.rest_until;
}

bool Target::awake() const {
  return !std::ranges::all_of(host_.addresses(), [this](const auto& address) { return resting(address); });
}

std::vector<Candidate> Target::candidates(bool leading) {
  std::vector<Candidate> result;
  for (const auto& address : host_.addresses()) {
    result.push_back({.target = this, .endpoint = {.address = address, .port = port_}});
  }
  if (result.empty()) host_.look_again();
  const auto rested = std::ranges::partition(result, [this](const auto& c) { return !resting(c.endpoint.address); });
  if (const auto count = result.size() - rested.size(); leading && count > 0) {
    std::rotate(result.begin(), result.begin() + static_cast<std::ptrdiff_t>(turn_++ % count), rested.begin());
  }
  return result;
}

Target::Failure& Target::rest(const config::IpAddress& address) {
  const auto now = loop_.now();
  std::erase_if(failures_, [this](const auto& old) { return std::ranges::count(host_.addresses(), old.first) == 0; });
  auto& failure = failures_.try_emplace(address, Failure{.since = now}).first->second;
  failure.rest_until = now + std::clamp(now - failure.since, kShortestRest, kLongestRest);
  return failure;
}

void Target::note_attempt(const config::IpAddress& address) {
  // One client finds out whether it is back, while the others still avoid it.
  if (failures_.contains(address)) rest(address);
}

void Target::note_connected(const config::IpAddress& address) {
  const auto found = failures_.find(address);
  if (found == failures_.end() || !found->second.hangs_up) note_reply(address);
}

void Target::note_reply(const config::IpAddress& address) {
  failures_.erase(address);
  if (std::exchange(state_, State::up) != State::up)
    log_.write(log::Level::info, fmt::format("target {} answers", label_));
}

void Target::note_failure(const config::IpAddress& address, std::string_view reason) {
  rest(address).hangs_up = false;
  report_down(reason);
}

void Target::note_hang_up(const config::IpAddress& address) {
  rest(address).hangs_up = true;
  report_down("it accepts, and closes without a byte");
}

void Target::note_loop(const config::IpAddress& address) {
  host_.look_again();
  if (std::exchange(rest(address).loops, true)) return;
  state_ = State::down;
  log_.write(log::Level::error,
             fmt::format("target {} now leads back to this relay, at {}, so it is not dialled there; "
                         "point it at the controller itself",
                         label_, address.text()));
}

void Target::note_unresolved() {
  report_down(host_.trouble());
}

void Target::report_down(std::string_view reason) {
  host_.look_again();
  const bool all_fail = std::ranges::all_of(host_.addresses(), [this](const auto& a) { return failures_.contains(a); });
  if (!all_fail || state_ == State::down) return;
  const bool expected = optional_ && state_ == State::unknown;
  state_ = State::down;
  log_.write(expected ? log::Level::info : log::Level::warning,
             fmt::format("target {} does not answer: {}{}", label_, reason,
                         expected ? " (no matter, unless you use this default port)" : ""));
}

}  // namespace towline::target
