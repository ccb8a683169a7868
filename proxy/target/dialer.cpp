#include "proxy/target/dialer.hpp"

#include <algorithm>

namespace towline::target {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHeadStart = 250ms;  // before the next address joins the race, as in RFC 8305
constexpr Duration kConnectTimeout = 4s;
constexpr Duration kFirstPause = 20ms;
constexpr Duration kLongestPause = 500ms;

void note_failure(const Candidate& candidate, std::string_view reason) {
  candidate.target->note_failure(candidate.place, reason);
}

}  // namespace

Dial::Dial(io::Loop& loop, Pool& pool, Duration hold, const Caller& caller, Owner& owner)
    : loop_(loop),
      pool_(pool),
      owner_(owner),
      caller_(caller),
      timer_(loop, [this] { on_timer(); }),
      started_(loop.now()),
      deadline_(started_ + hold),
      pause_(kFirstPause) {}

void Dial::start() {
  untried_ = pool_.plan();
  std::erase_if(untried_,
                [this](const Candidate& c) { return std::ranges::count(attempts_, c, &Attempt::candidate) > 0; });
  std::ranges::reverse(untried_);
  launch();
}

void Dial::start_over() {
  first_round_ = true;
  start();
}

void Dial::redial(std::string_view reason) {
  chosen_.target->note_hang_up(chosen_.place, reason);
  move_on();
}

void Dial::reached() const {
  chosen_.target->note_connected(chosen_.place);
}

void Dial::refused(std::string_view reason) {
  note_failure(chosen_, reason);
  move_on();
}

void Dial::confirm() const {
  chosen_.target->note_reply(chosen_.place);
}

void Dial::stop_holding() {
  deadline_ = loop_.now();
  if (timer_.running()) timer_.start(0ms);
}

void Dial::cancel() {
  timer_.stop();
  attempts_.clear();
}

// Starts the round's next attempt.
void Dial::launch() {
  bool started = false;
  for (; !started && !untried_.empty(); untried_.pop_back()) started = attempt(untried_.back());
  next_launch_ = loop_.now() + std::max(started ? kHeadStart : 0ms, untried_.empty() ? pause_ : 0ms);
  // A target whose name is still being looked up has not had its try.
  const bool names_pending = pool_.awaiting_names() && loop_.now() < started_ + kConnectTimeout;
  if (untried_.empty() && !names_pending) first_round_ = false;
  wait();
}

bool Dial::attempt(const Candidate& candidate) {
  const auto& [target, place] = candidate;
  if (std::ranges::count(target->source().places(), place) == 0) return false;  // gone since the round began
  if (const auto endpoint = target->source().endpoint(place, target->port()); endpoint && pool_.leads_back(*endpoint)) {
    target->note_loop(place);
    return false;
  }
  auto socket = target->source().connect(place, target->port(), caller_);
  if (!socket) {
    if (socket.error().error.kind() == io::Error::Kind::exhausted) {
      pool_.note_starved(socket.error().error);
    } else {
      note_failure(candidate, socket.error().reason);
    }
    return false;
  }
  target->note_attempt(place);
  (*socket)->observe(*this);
  attempts_.push_back({.socket = std::move(*socket),
                       .candidate = candidate,
                       .expires = loop_.now() + kConnectTimeout,
                       .first_round = first_round_});
  return true;
}

void Dial::on_ready() {
  const auto settled =
      std::ranges::find_if(attempts_, [](const Attempt& a) { return a.socket->connected() || a.socket->error(); });
  if (settled == attempts_.end()) return;
  if (settled->socket->connected() && settled->candidate.target->source().announce(*settled->socket, caller_)) {
    win(settled);
    return;
  }
  note_failure(settled->candidate, settled->socket->refusal());
  attempts_.erase(settled);
  move_on();
}

// After a failure, the round's next address has no reason to wait.
void Dial::move_on() {
  if (!untried_.empty() && may_launch()) {
    launch();
    return;
  }
  next_launch_ = loop_.now() + pause_;
  wait();
}

void Dial::win(std::vector<Attempt>::iterator winner) {
  for (const auto& slower : std::span(attempts_.begin(), winner)) {
    note_failure(slower.candidate, "another address was faster to connect");
  }
  // Those that started later have not had their chance, should the winner hang up.
  for (const auto& later : std::span(winner + 1, attempts_.end())) {
    untried_.push_back(later.candidate);
    first_round_ = first_round_ || later.first_round;
  }
  chosen_ = winner->candidate;
  auto socket = std::move(winner->socket);
  cancel();
  if (socket->reach() == io::Socket::Reach::reached) reached();
  owner_.on_dialled(std::move(socket));
}

void Dial::on_timer() {
  while (!attempts_.empty() && attempts_.front().expires <= loop_.now()) {
    note_failure(attempts_.front().candidate, "connection timed out");
    attempts_.erase(attempts_.begin());
  }
  if (!may_launch() || loop_.now() < next_launch_) {
    wait();
  } else if (untried_.empty()) {
    pause_ = std::min(pause_ * 2, kLongestPause);
    start();
  } else {
    launch();
  }
}

// Sleeps until the next thing is due, or gives up.
void Dial::wait() {
  if (!may_launch() && std::ranges::none_of(attempts_, &Attempt::first_round)) {
    cancel();
    owner_.on_dial_failed();
    return;
  }
  auto due = attempts_.empty() ? Duration::max() : attempts_.front().expires;
  if (may_launch()) due = std::min(due, first_round_ ? next_launch_ : std::min(next_launch_, deadline_));
  timer_.start(due - loop_.now());
}

}  // namespace towline::target
