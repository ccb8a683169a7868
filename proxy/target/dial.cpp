#include "proxy/target/dial.hpp"

#include <algorithm>

namespace towline::target {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHeadStart = 250ms;  // before the next address joins the race, as in RFC 8305
constexpr Duration kConnectTimeout = 4s;
constexpr Duration kFirstPause = 20ms;
constexpr Duration kLongestPause = 500ms;

}  // namespace

Dial::Dial(io::Loop& loop, Pool& pool, Duration hold, Owner& owner)
    : loop_(loop),
      pool_(pool),
      owner_(owner),
      timer_(loop, [this] { on_timer(); }),
      started_(loop.now()),
      deadline_(started_ + hold),
      pause_(kFirstPause) {}

void Dial::start() {
  candidates_ = pool_.plan();
  next_ = 0;
  advance();
}

void Dial::redial() {
  chosen().target->note_hang_up(chosen().endpoint.address);
  advance();
}

void Dial::confirm() const {
  chosen().target->note_reply(chosen().endpoint.address);
}

void Dial::stop_holding() {
  deadline_ = loop_.now();
  if (tried_all_ && timer_.running()) timer_.start(0ms);
}

void Dial::cancel() {
  timer_.stop();
  attempts_.clear();
}

void Dial::advance() {
  while (next_ < candidates_.size()) {
    if (attempt(next_++)) break;
  }
  if (attempts_.empty()) {
    end_round();
  } else {
    wait(next_ < candidates_.size() ? kHeadStart : kConnectTimeout);
  }
}

bool Dial::attempt(std::size_t index) {
  const auto& [target, endpoint] = candidates_[index];
  if (pool_.leads_back(endpoint)) {
    target->note_loop(endpoint.address);
    return false;
  }
  auto socket = io::Socket::connect(loop_, endpoint);
  if (!socket) {
    if (socket.error().kind() == io::Error::Kind::exhausted) {
      pool_.note_starved(socket.error());
    } else {
      note_failure(index, socket.error().text());
    }
    return false;
  }
  target->note_attempt(endpoint.address);
  (*socket)->observe(*this);
  attempts_.push_back({.socket = std::move(*socket), .candidate = index});
  return true;
}

void Dial::on_ready() {
  const auto settled =
      std::ranges::find_if(attempts_, [](const Attempt& a) { return a.socket->connected() || a.socket->error(); });
  if (settled == attempts_.end()) return;
  auto result = std::move(*settled);
  attempts_.erase(settled);
  if (result.socket->connected()) {
    win(std::move(result));
  } else {
    note_failure(result.candidate, result.socket->error().text());
    result.socket.reset();
    advance();
  }
}

void Dial::win(Attempt winner) {
  for (const auto& loser : attempts_) {
    if (loser.candidate < winner.candidate) note_failure(loser.candidate, "another address was faster to connect");
  }
  cancel();
  next_ = winner.candidate + 1;
  chosen().target->note_connected(chosen().endpoint.address);
  owner_.on_dialled(std::move(winner.socket));
}

void Dial::on_timer() {
  if (out_of_time()) {
    end_round();
  } else if (attempts_.empty()) {
    start();
  } else if (next_ < candidates_.size()) {
    advance();
  } else {
    for (const auto& late : attempts_) note_failure(late.candidate, "connection timed out");
    end_round();
  }
}

void Dial::end_round() {
  attempts_.clear();
  // A target whose name is still being looked up has not had its try.
  if (!pool_.awaiting_names() || loop_.now() >= started_ + kConnectTimeout) tried_all_ = true;
  if (out_of_time()) {
    cancel();
    owner_.on_dial_failed();
    return;
  }
  wait(pause_);
  pause_ = std::min(pause_ * 2, kLongestPause);
}

void Dial::wait(Duration delay) {
  timer_.start(tried_all_ ? std::min(delay, deadline_ - loop_.now()) : delay);
}

void Dial::note_failure(std::size_t index, std::string_view reason) const {
  candidates_[index].target->note_failure(candidates_[index].endpoint.address, reason);
}

}  // namespace towline::target
