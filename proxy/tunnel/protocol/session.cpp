#include "proxy/tunnel/protocol/session.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kAcknowledgementsPerWindow = 8;
constexpr std::size_t kMostOrderedForWaiting = 32;

}  // namespace

Session::Session(Owner& owner, RetentionPool& pool, const Terms& terms)
    : owner_(owner),
      pool_(pool),
      terms_(terms),
      spares_([this](const Frame& frame) { send(frame); }, terms.links_at_once),
      ticked_at_(owner.now()) {}

void Session::connect() {
  spares_.clear();
  connected_ = true;
  silent_ = false;
  heard_at_ = next_beat_ = had_plain_link_at_ = owner_.now();
  round_trip_ = Duration{0};
  for (const auto stream : unanswered_) send(lanes_.at(stream).open());
  for (auto& [stream, lane] : lanes_) {
    lane.ledger().report_again();
    lane.ledger().suspect_link();
    touch(lane);
  }
  stir();
}

void Session::disconnect() {
  connected_ = false;
  spares_.clear();
  go_offline();
}

// Clients that have lost nothing go back to being held, or on to another agent.
void Session::go_offline() {
  for (const auto stream : unanswered_) {
    if (auto& lane = lanes_.at(stream); lane.can_start_over())
      lane.give_up(io::Error::timed_out(), "its link is down", true);
  }
}

void Session::note_heard() {
  if (silence() > timers::kHiccup) {
    for (auto& [stream, lane] : lanes_) lane.ledger().suspect_link();
  }
  heard_at_ = owner_.now();
  if (std::exchange(silent_, false)) stir();
}

void Session::receive(const Frame& frame) {
  note_heard();
  const bool gateway = terms_.role == Role::gateway;
  if (const auto* status = std::get_if<Status>(&frame)) take(*status);
  if (const auto* forget = std::get_if<Forget>(&frame)) take(*forget);
  if (const auto* open = std::get_if<Open>(&frame); open != nullptr && !gateway) take(*open);
  if (const auto* ticket = std::get_if<Ticket>(&frame); ticket != nullptr && !gateway) owner_.on_ticket(*ticket);
  if (const auto* welcome = std::get_if<Welcome>(&frame); welcome != nullptr && !gateway) owner_.on_welcome(*welcome);
  if (const auto* claim = std::get_if<Claim>(&frame); claim != nullptr && gateway) take(*claim);
  if (const auto* refusal = std::get_if<Refuse>(&frame); refusal != nullptr && gateway) take(*refusal);
  if (const auto* discard = std::get_if<Discard>(&frame)) spares_.take_discard(discard->link);
  if (const auto* ping = std::get_if<Ping>(&frame)) send(Pong{.stamp = ping->stamp});
  if (const auto* pong = std::get_if<Pong>(&frame)) {
    const auto elapsed = static_cast<std::uint64_t>(owner_.now().count()) - pong->stamp;
    // An answer that has sat out an outage says nothing about the path.
    if (elapsed < static_cast<std::uint64_t>(timers::kLongestRoundTrip.count())) round_trip_ = Duration(elapsed);
  }
}

// Streams are numbered within a session, so one agent has no way to name another's.
Lane* Session::find(StreamId stream) {
  if (stream == 0 || (stream > last_stream_ && terms_.role == Role::gateway)) {
    owner_.note(log::Level::warning,
                fmt::format("refused a frame about stream {}, which is not one of its own", stream));
  }
  const auto found = lanes_.find(stream);
  return found == lanes_.end() || found->second.fate() ? nullptr : &found->second;
}

void Session::take(const Open& open) {
  if (open.stream > last_stream_) {
    last_stream_ = open.stream;
    owner_.on_open(open);
  } else if (!lanes_.contains(open.stream)) {
    send(Forget{.stream = open.stream});
  }
}

void Session::take(const Status& status) {
  auto* lane = find(status.stream);
  if (lane == nullptr) {
    if (terms_.role == Role::agent) spares_.take(status.link);
    // One that has just been given up sends its own Forget, which must come after its Refuse.
    if (!lanes_.contains(status.stream)) send(Forget{.stream = status.stream});
    return;
  }
  if (status.has(Status::reached)) {
    unanswered_.erase(status.stream);
    refusing_.erase(lane->open().port);
  }
  const auto& mine = lane->ledger().mine();
  const bool was_linked = lane->ledger().linked();
  if (!lane->take(status)) {
    owner_.note(
        log::Level::warning,
        fmt::format("refused a frame about stream {}, and reset that stream: it names an offset that was never sent",
                    status.stream));
  } else if (terms_.role == Role::agent && status.generation > mine.generation) {
    auto link = spares_.take(status.link);
    if (status.has(Status::unlinked)) link.socket.reset();
    lane->attach(status.generation, std::move(link));
  } else if (terms_.role == Role::gateway && was_linked && mine.has(Status::silent)) {
    spares_.weed(owner_.now(), owner_.now() - timers::kStaleSpare);
  }
  watch_ = watch_ || status.sent > mine.received;
}

void Session::take(const Refuse& refusal) {
  auto* lane = find(refusal.stream);
  if (lane == nullptr) return;
  refusing_.insert(lane->open().port);
  lane->give_up(io::Error::aborted(), config::printable(refusal.reason), true);
}

void Session::take(const Forget& forget) {
  if (auto* lane = find(forget.stream)) lane->give_up(io::Error::aborted(), "");
}

void Session::take(const Claim& claim) {
  if (!spares_.claim(claim, owner_.now())) {
    owner_.note(log::Level::warning, "refused a link that did not come from the agent, although it had the ticket");
  }
  stir();
}

Duration Session::tick() {
  const auto now = owner_.now();
  // After a sleep, what the sockets hold has yet to be read.
  if (const auto gap = now - std::exchange(ticked_at_, now); gap > 2 * timers::kHeartbeat) {
    asleep_ += gap;
    heard_at_ = std::min(heard_at_ + gap, now);
  }
  if (connected_ && silence() > timers::kSilence + (2 * round_trip_) && !std::exchange(silent_, true)) go_offline();
  const bool beat = now >= next_beat_;
  if (beat) {
    next_beat_ = now + timers::kHeartbeat;
    if (online()) send(Ping{.stamp = static_cast<std::uint64_t>(now.count())});
  }
  if (beat && terms_.role == Role::gateway) {
    spares_.weed(now);
    spares_.trim(false, terms_.plain_spares, now);
    spares_.trim(true, terms_.sealed_spares, now);
  }
  // Close to the limit of silence, a heartbeat's wait would be much of what is left for mending.
  watch_ = online() && (silence() > timers::kHiccup || !waiting_[0].empty());
  for (auto& [stream, lane] : lanes_) {
    const bool was_linked = lane.ledger().linked();
    watch_ = lane.tick({.now = now - asleep_, .round_trip = round_trip_, .online = online()}) || watch_;
    if (terms_.role == Role::gateway && was_linked && !lane.ledger().linked())
      spares_.weed(now, now - timers::kStaleSpare);
    if (!lane.ledger().linked()) touch(lane);
    if (const auto status = beat && online() ? lane.report(true) : std::nullopt) send(*status);
  }
  stir();
  return wants_watching() ? std::min(timers::kCloseWatch, next_beat_ - now) : next_beat_ - now;
}

void Session::touch(Lane& lane) {
  if (!std::exchange(lane.touched, true)) touched_.push_back(lane.open().stream);
  stir();
}

void Session::stir() {
  if (!std::exchange(stirred_, true)) owner_.settle_soon();
}

void Session::send(const Frame& frame) {
  if (!connected_) return;
  owner_.send(frame);
  stir();
}

void Session::settle() {
  stirred_ = true;
  do {
    for (; !touched_.empty(); touched_.pop_front()) {
      if (const auto found = lanes_.find(touched_.front()); found != lanes_.end()) settle(found->second);
    }
    give_links();
  } while (!touched_.empty());
  stirred_ = false;
  // In this order, or the other end would see a link close before it hears why, and replace it.
  owner_.flush();
  removed_.clear();
}

void Session::settle(Lane& lane) {
  lane.touched = false;
  const auto& mine = lane.ledger().mine();
  if (const auto status = lane.fate() ? std::nullopt : lane.report(false)) send(*status);
  const bool over = lane.fate() || lane.ledger().finished();
  lane.wake_user();
  if (over) {
    remove(lane);
  } else if (const auto sealed = lane.wanted_link(); sealed && terms_.role == Role::gateway) {
    if (!unanswered_.contains(mine.stream) || !refusing_.contains(lane.open().port))
      waiting_.at(*sealed ? 1 : 0).insert(mine.stream);
  }
}

void Session::remove(Lane& lane) {
  const auto stream = lane.open().stream;
  if (const auto& fate = lane.fate()) {
    if (terms_.role == Role::agent && fate->refused) refuse(lane.open(), fate->reason);
    send(Forget{.stream = stream});
    if (!fate->reason.empty() && !fate->refused) owner_.note(log::Level::warning, "reset a stream: " + fate->reason);
  }
  unanswered_.erase(stream);
  for (auto& queue : waiting_) queue.erase(stream);
  removed_.push_back(lanes_.extract(stream));
}

void Session::give_links() {
  if (terms_.role != Role::gateway || !online()) return;
  const auto now = owner_.now();
  const auto& [for_plain, for_sealed] = waiting_;
  if (spares_.has(false)) had_plain_link_at_ = now;
  serve_queue(false, false);
  serve_queue(true, true);
  const bool fall_back = !for_plain.empty() && now - had_plain_link_at_ > timers::kWaitForPlainLink + (4 * round_trip_);
  if (fall_back && spares_.has(true)) {
    owner_.note(log::Level::warning,
                "unencrypted links do not get through, so streams take encrypted ones; if a firewall insists on TLS, "
                "set encrypt to always");
    serve_queue(false, true);
  }
  watch_ = watch_ || !for_plain.empty();
  const auto more = [](std::size_t waiting) { return std::min(waiting, kMostOrderedForWaiting); };
  spares_.order(false, terms_.plain_spares + more(for_plain.size()), now);
  spares_.order(true, terms_.sealed_spares + more(for_sealed.size() + (fall_back ? for_plain.size() : 0)), now);
}

void Session::serve_queue(bool wants_sealed, bool sealed) {
  for (auto& queue = waiting_.at(wants_sealed ? 1 : 0); !queue.empty(); queue.erase(queue.begin())) {
    auto& lane = lanes_.at(*queue.begin());
    if (lane.wanted_link() != wants_sealed) continue;
    auto link = spares_.take_any(sealed);
    if (!link) return;
    const auto generation = lane.ledger().mine().generation + 1;
    if (generation > 1)
      owner_.note(log::Level::debug, fmt::format("stream {} goes on over a new link", lane.open().stream));
    lane.attach(generation, std::move(*link));
  }
}

void Session::end(const std::string& reason) {
  connected_ = false;
  spares_.clear();
  for (auto& [stream, lane] : lanes_) {
    const bool unharmed = unanswered_.contains(stream) && lane.can_start_over();
    lane.give_up(io::Error::aborted(), unharmed ? reason : "", unharmed);
  }
  settle();
}

Lane& Session::add_lane(const Open& open) {
  Lane::Owner& self = *this;
  const Lane::Terms terms{
      .role = terms_.role,
      .window = terms_.window,
      .acknowledge_every = std::max<std::size_t>(terms_.their_window / kAcknowledgementsPerWindow, 1)};
  return lanes_.try_emplace(open.stream, self, pool_, terms, open).first->second;
}

std::unique_ptr<io::Socket> Session::open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                          const target::Caller& caller) {
  const Open open{.stream = ++last_stream_,
                  .port = port,
                  .encrypt = encrypt,
                  .resume_ms = static_cast<std::uint64_t>(resume.count()),
                  .caller = caller};
  send(open);
  unanswered_.insert(open.stream);
  return add_lane(open).make_socket();
}

std::unique_ptr<io::Socket> Session::accept(const Open& open) {
  return add_lane(open).make_socket();
}

void Session::refuse(const Open& open, std::string reason) {
  send(Refuse{.stream = open.stream, .reason = std::move(reason)});
}

}  // namespace towline::tunnel
