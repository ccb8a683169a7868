#include "proxy/target/target.hpp"

#include <algorithm>

namespace towline::target {
namespace {

// A failing address rests for as long as it has been failing, within these bounds.
constexpr Duration kShortestRest = std::chrono::seconds(1);
constexpr Duration kLongestRest = std::chrono::seconds(10);
constexpr Duration kFreshNews = std::chrono::seconds(2);
constexpr unsigned kLogBurst = 4;

}  // namespace

std::string Candidate::text() const {
  return target->source().describe(place, target->port());
}

Target::Target(io::Loop& loop, std::shared_ptr<Source> source, Setting setting)
    : loop_(loop),
      source_(std::move(source)),
      label_(std::move(setting.label)),
      port_(setting.port),
      optional_(setting.optional),
      announced_(setting.announced),
      log_(loop, kLogBurst) {}

bool Target::resting(const Place& place) const {
  const auto found = failures_.find(place);
  return (found != failures_.end() && loop_.now() < found->second.rest_until) || failed_checks_.contains(place);
}

bool Target::stale() const {
  return (state_ == State::unknown || loop_.now() - heard_at_ > kFreshNews) && !source_->places().empty();
}

bool Target::awake() const {
  return !std::ranges::all_of(source_->places(), [this](const auto& place) { return resting(place); });
}

std::vector<Candidate> Target::candidates(bool leading) {
  std::vector<Candidate> result;
  for (const auto& place : source_->places()) {
    result.push_back({.target = this, .place = place});
  }
  if (result.empty()) source_->look_again();
  const auto rested = std::ranges::partition(result, [this](const auto& c) { return !resting(c.place); });
  if (const auto count = result.size() - rested.size(); leading && count > 0) {
    std::rotate(result.begin(), result.begin() + static_cast<std::ptrdiff_t>(turn_++ % count), rested.begin());
  }
  return result;
}

Target::Failure& Target::rest(const Place& place) {
  const auto now = loop_.now();
  std::erase_if(failures_, [this](const auto& old) { return std::ranges::count(source_->places(), old.first) == 0; });
  auto& failure = failures_.try_emplace(place, Failure{.since = now}).first->second;
  failure.rest_until = now + std::clamp(now - failure.since, kShortestRest, kLongestRest);
  return failure;
}

void Target::note_attempt(const Place& place) {
  // One client finds out whether it is back, while the others still avoid it.
  if (failures_.contains(place)) rest(place);
}

void Target::note_connected(const Place& place) {
  const auto found = failures_.find(place);
  if (found == failures_.end() || !found->second.hangs_up) note_reply(place);
}

void Target::note_reply(const Place& place) {
  heard_at_ = loop_.now();
  if (failed_checks_.contains(place)) return;
  failures_.erase(place);
  const auto fails = [this](const auto& other) { return failures_.contains(other); };
  if (!last_error_.empty() && std::ranges::none_of(source_->places(), fails)) last_error_.clear();
  in_use_ = true;
  if (std::exchange(state_, State::up) != State::up)
    log_.write(log::Level::info, fmt::format("target {} answers", label_));
}

void Target::note_failure(const Place& place, std::string_view reason) {
  rest(place).hangs_up = false;
  report_down(reason);
}

void Target::note_hang_up(const Place& place, std::string_view reason) {
  auto& failure = rest(place);
  failure.hangs_up = true;
  failure.hung_up_at = loop_.now();
  report_down(reason);
}

void Target::note_loop(const Place& place) {
  source_->look_again();
  if (std::exchange(rest(place).loops, true)) return;
  state_ = State::down;
  last_error_ = "it leads back to this relay";
  log_.write(log::Level::error,
             fmt::format("target {} now leads back to this relay, at {}, so it is not dialled there; "
                         "point it at the controller itself",
                         label_, Candidate{.target = this, .place = place}.text()));
}

void Target::note_unresolved() {
  report_down(source_->trouble());
}

// With no client to show that it has stopped hanging up, that is forgiven in time.
void Target::note_accepted(const Place& place) {
  heard_at_ = loop_.now();
  const auto found = failures_.find(place);
  if (found == failures_.end() || !found->second.hangs_up || loop_.now() > found->second.hung_up_at + kLongestRest)
    note_reply(place);
}

unsigned Target::note_checked(const Place& place, std::string_view fault, bool replied) {
  std::erase_if(failed_checks_,
                [this](const auto& old) { return std::ranges::count(source_->places(), old.first) == 0; });
  in_use_ = in_use_ || replied;
  if (fault.empty()) {
    failed_checks_.erase(place);
    replied ? note_reply(place) : note_accepted(place);
    return 0;
  }
  note_failure(place, fault);
  auto& failed = failed_checks_[place];
  failed.fault = fault;
  if (failed.count == 0 && state_ == State::up)
    log_.write(log::Level::warning,
               fmt::format("target {} fails its check at {}: {}", label_, source_->describe(place, port_), fault));
  return ++failed.count;
}

std::vector<std::string> Target::partial_faults() const {
  std::vector<std::string> faults;
  for (const auto& [place, failed] : failed_checks_) {
    if (state_ == State::up)
      faults.push_back(fmt::format("{} at {}: {}", label_, source_->describe(place, port_), failed.fault));
  }
  return faults;
}

void Target::report_down(std::string_view reason) {
  heard_at_ = loop_.now();
  last_error_ = reason;
  source_->look_again();
  const bool all_fail = std::ranges::all_of(source_->places(), [this](const auto& a) { return failures_.contains(a); });
  if (!all_fail || source_->awaited()) return;
  if (std::exchange(reason_, reason) == reason && state_ == State::down) return;
  const bool expected = unused();
  state_ = State::down;
  log_.write(expected ? log::Level::info : log::Level::warning,
             fmt::format("target {} does not answer: {}{}", label_, reason,
                         expected ? " (no matter, unless you use this default port)" : ""));
}

}  // namespace towline::target
