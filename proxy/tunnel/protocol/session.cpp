#include "proxy/tunnel/protocol/session.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {
namespace {

constexpr std::size_t kAcknowledgementsPerWindow = 8;
constexpr std::size_t kMaxOrderedForWaiting = 32;

}  // namespace

Session::Session(Callbacks& owner, ReplayPool& pool, const Options& options)
    : owner_(owner),
      pool_(pool),
      options_(options),
      idle_links_([this](const Frame& frame) { send(frame); }, options.links_at_once),
      ticked_at_(owner.now()) {}

void Session::connect() {
  idle_links_.clear();
  connected_ = true;
  silent_ = false;
  heard_at_ = next_beat_ = had_plain_link_at_ = owner_.now();
  round_trip_ = Duration{0};
  for (const auto stream : unanswered_) send(streams_.at(stream).open());
  for (auto& [stream, lane] : streams_) {
    lane.state().report_again();
    lane.state().suspect_link();
    mark_pending(lane);
  }
  schedule_pending();
}

void Session::disconnect() {
  connected_ = false;
  idle_links_.clear();
  go_offline();
}

// Clients that have lost nothing go back to being held, or on to another agent.
void Session::go_offline() {
  for (const auto stream : unanswered_) {
    if (auto& lane = streams_.at(stream); lane.can_start_over())
      lane.abort(Error::timed_out(), "its link is down", true);
  }
}

void Session::record_heard() {
  if (silence() > timers::kControlStall) {
    for (auto& [stream, lane] : streams_) lane.state().suspect_link();
  }
  heard_at_ = owner_.now();
  if (std::exchange(silent_, false)) schedule_pending();
}

void Session::receive(const Frame& frame) {
  record_heard();
  const bool gateway = options_.role == Role::gateway;
  if (const auto* status = std::get_if<Status>(&frame)) take(*status);
  if (const auto* forget = std::get_if<Forget>(&frame)) take(*forget);
  if (const auto* open = std::get_if<Open>(&frame); open != nullptr && !gateway) take(*open);
  if (const auto* ticket = std::get_if<Ticket>(&frame); ticket != nullptr && !gateway) owner_.on_ticket(*ticket);
  if (const auto* welcome = std::get_if<Welcome>(&frame); welcome != nullptr && !gateway) owner_.on_welcome(*welcome);
  if (const auto* claim = std::get_if<Claim>(&frame); claim != nullptr && gateway) take(*claim);
  if (const auto* refusal = std::get_if<Refuse>(&frame); refusal != nullptr && gateway) take(*refusal);
  if (const auto* discard = std::get_if<Discard>(&frame)) idle_links_.take_discard(discard->link);
  if (const auto* ping = std::get_if<Ping>(&frame)) send(Pong{.stamp = ping->stamp});
  if (const auto* pong = std::get_if<Pong>(&frame)) {
    const auto elapsed = static_cast<std::uint64_t>(owner_.now().count()) - pong->stamp;
    // An answer that has sat out an outage says nothing about the path.
    if (elapsed < static_cast<std::uint64_t>(timers::kMaxRoundTrip.count())) round_trip_ = Duration(elapsed);
  }
}

// Streams are numbered within a session, so one agent has no way to name another's.
TunnelStream* Session::find(StreamId stream) {
  if (stream == 0 || (stream > last_stream_ && options_.role == Role::gateway)) {
    owner_.write_log(log::Level::warning,
                     fmt::format("refused a frame about stream {}, which is not one of its own", stream));
  }
  const auto found = streams_.find(stream);
  return found == streams_.end() || found->second.abort_reason() ? nullptr : &found->second;
}

void Session::take(const Open& open) {
  if (open.stream > last_stream_) {
    last_stream_ = open.stream;
    owner_.on_open(open);
  } else if (!streams_.contains(open.stream)) {
    send(Forget{.stream = open.stream});
  }
}

void Session::take(const Status& status) {
  auto* lane = find(status.stream);
  if (lane == nullptr) {
    if (options_.role == Role::agent) idle_links_.take(status.link);
    // One that has just been given up sends its own Forget, which must come after its Refuse.
    if (!streams_.contains(status.stream)) send(Forget{.stream = status.stream});
    return;
  }
  if (status.has(Status::reached)) {
    unanswered_.erase(status.stream);
    refusing_.erase(lane->open().port);
  }
  const auto& mine = lane->state().mine();
  const bool was_linked = lane->state().linked();
  if (!lane->on_status(status)) {
    owner_.write_log(
        log::Level::warning,
        fmt::format("refused a frame about stream {}, and reset that stream: it names an offset that was never sent",
                    status.stream));
  } else if (options_.role == Role::agent && status.generation > mine.generation) {
    auto link = idle_links_.take(status.link);
    if (status.has(Status::unlinked)) link.socket.reset();
    lane->attach(status.generation, std::move(link));
  } else if (options_.role == Role::gateway && was_linked && mine.has(Status::silent)) {
    idle_links_.drop_expired(owner_.now(), owner_.now() - timers::kStaleIdleLink);
  }
  fast_tick_ = fast_tick_ || status.sent > mine.received;
}

void Session::take(const Refuse& refusal) {
  auto* lane = find(refusal.stream);
  if (lane == nullptr) return;
  refusing_.insert(lane->open().port);
  lane->abort(Error::aborted(), printable(refusal.reason), true);
}

void Session::take(const Forget& forget) {
  if (auto* lane = find(forget.stream)) lane->abort(Error::aborted(), "");
}

void Session::take(const Claim& claim) {
  if (!idle_links_.claim(claim, owner_.now())) {
    owner_.write_log(log::Level::warning,
                     "refused a link that did not come from the agent, although it had the ticket");
  }
  schedule_pending();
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
  if (beat && options_.role == Role::gateway) {
    idle_links_.drop_expired(now);
    idle_links_.trim(false, options_.idle_plain_links, now);
    idle_links_.trim(true, options_.idle_encrypted_links, now);
  }
  // Close to the limit of silence, a heartbeat's wait would be much of what is left for mending.
  fast_tick_ = online() && (silence() > timers::kControlStall || !waiting_[0].empty());
  for (auto& [stream, lane] : streams_) {
    const bool was_linked = lane.state().linked();
    fast_tick_ = lane.tick({.now = now - asleep_, .round_trip = round_trip_, .online = online()}) || fast_tick_;
    if (options_.role == Role::gateway && was_linked && !lane.state().linked())
      idle_links_.drop_expired(now, now - timers::kStaleIdleLink);
    if (!lane.state().linked()) mark_pending(lane);
    if (const auto status = beat && online() ? lane.report(true) : std::nullopt) send(*status);
  }
  schedule_pending();
  return needs_fast_tick() ? std::min(timers::kFastTick, next_beat_ - now) : next_beat_ - now;
}

void Session::mark_pending(TunnelStream& lane) {
  if (!std::exchange(lane.pending, true)) pending_.push_back(lane.open().stream);
  schedule_pending();
}

void Session::schedule_pending() {
  if (!std::exchange(run_scheduled_, true)) owner_.defer_run_pending();
}

void Session::send(const Frame& frame) {
  if (!connected_) return;
  owner_.send(frame);
  schedule_pending();
}

void Session::run_pending() {
  run_scheduled_ = true;
  do {
    for (; !pending_.empty(); pending_.pop_front()) {
      if (const auto found = streams_.find(pending_.front()); found != streams_.end()) run_pending(found->second);
    }
    give_links();
  } while (!pending_.empty());
  run_scheduled_ = false;
  // In this order, or the other end would see a link close before it hears why, and replace it.
  owner_.flush();
  removed_.clear();
}

void Session::run_pending(TunnelStream& lane) {
  lane.pending = false;
  const auto& mine = lane.state().mine();
  if (const auto status = lane.abort_reason() ? std::nullopt : lane.report(false)) send(*status);
  const bool over = lane.abort_reason() || lane.state().finished();
  lane.wake_user();
  if (over) {
    remove(lane);
  } else if (const auto encrypted = lane.wanted_link(); encrypted && options_.role == Role::gateway) {
    if (!unanswered_.contains(mine.stream) || !refusing_.contains(lane.open().port))
      waiting_.at(*encrypted ? 1 : 0).insert(mine.stream);
  }
}

void Session::remove(TunnelStream& lane) {
  const auto stream = lane.open().stream;
  if (const auto& abort_reason = lane.abort_reason()) {
    if (options_.role == Role::agent && abort_reason->refused) refuse(lane.open(), abort_reason->reason);
    send(Forget{.stream = stream});
    if (!abort_reason->reason.empty() && !abort_reason->refused)
      owner_.write_log(log::Level::warning, "reset a stream: " + abort_reason->reason);
  }
  unanswered_.erase(stream);
  for (auto& queue : waiting_) queue.erase(stream);
  removed_.push_back(streams_.extract(stream));
}

void Session::give_links() {
  if (options_.role != Role::gateway || !online()) return;
  const auto now = owner_.now();
  const auto& [for_plain, for_encrypted] = waiting_;
  if (idle_links_.has(false)) had_plain_link_at_ = now;
  serve_queue(false, false);
  serve_queue(true, true);
  const bool fall_back = !for_plain.empty() && now - had_plain_link_at_ > timers::kWaitForPlainLink + (4 * round_trip_);
  if (fall_back && idle_links_.has(true)) {
    owner_.write_log(
        log::Level::warning,
        "unencrypted links do not get through, so streams take encrypted ones; if a firewall insists on TLS, "
        "set encrypt to always");
    serve_queue(false, true);
  }
  fast_tick_ = fast_tick_ || !for_plain.empty();
  const auto more = [](std::size_t waiting) { return std::min(waiting, kMaxOrderedForWaiting); };
  idle_links_.order(false, options_.idle_plain_links + more(for_plain.size()), now);
  idle_links_.order(
      true, options_.idle_encrypted_links + more(for_encrypted.size() + (fall_back ? for_plain.size() : 0)), now);
}

void Session::serve_queue(bool wants_encrypted, bool encrypted) {
  for (auto& queue = waiting_.at(wants_encrypted ? 1 : 0); !queue.empty(); queue.erase(queue.begin())) {
    auto& lane = streams_.at(*queue.begin());
    if (lane.wanted_link() != wants_encrypted) continue;
    auto link = idle_links_.take_any(encrypted);
    if (!link) return;
    const auto generation = lane.state().mine().generation + 1;
    if (generation > 1)
      owner_.write_log(log::Level::debug, fmt::format("stream {} goes on over a new link", lane.open().stream));
    lane.attach(generation, std::move(*link));
  }
}

void Session::end(const std::string& reason) {
  connected_ = false;
  idle_links_.clear();
  for (auto& [stream, lane] : streams_) {
    const bool unharmed = unanswered_.contains(stream) && lane.can_start_over();
    lane.abort(Error::aborted(), unharmed ? reason : "", unharmed);
  }
  run_pending();
}

TunnelStream& Session::add_stream(const Open& open) {
  TunnelStream::Callbacks& self = *this;
  const TunnelStream::Options options{
      .role = options_.role,
      .window = options_.window,
      .acknowledge_every = std::max<std::size_t>(options_.their_window / kAcknowledgementsPerWindow, 1)};
  return streams_.try_emplace(open.stream, self, pool_, options, open).first->second;
}

std::unique_ptr<net::Socket> Session::open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                           const target::ClientInfo& client_info) {
  const Open open{.stream = ++last_stream_,
                  .port = port,
                  .encrypt = encrypt,
                  .resume_ms = static_cast<std::uint64_t>(resume.count()),
                  .client_info = client_info};
  send(open);
  unanswered_.insert(open.stream);
  return add_stream(open).make_socket();
}

std::unique_ptr<net::Socket> Session::accept(const Open& open) {
  return add_stream(open).make_socket();
}

void Session::refuse(const Open& open, std::string reason) {
  send(Refuse{.stream = open.stream, .reason = std::move(reason)});
}

}  // namespace towline::tunnel
