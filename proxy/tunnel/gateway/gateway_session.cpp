#include "proxy/tunnel/gateway/gateway_session.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"
#include "proxy/tunnel/protocol/timers.hpp"

namespace towline::tunnel {

GatewaySession::GatewaySession(Callbacks& owner, PayloadPool& pool, const Options& options)
    : Session(owner, pool, options.terms, {.faces_client = true, .assigns_links = true}),
      links_([this](const Frame& frame) { send(frame); }, options.links_at_once) {}

std::unique_ptr<net::Socket> GatewaySession::open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                                  const target::ClientInfo& client_info) {
  set_last_stream(last_stream() + 1);
  const Open open{.stream = last_stream(),
                  .port = port,
                  .encrypt = encrypt,
                  .resume_ms = static_cast<std::uint64_t>(resume.count()),
                  .client_info = client_info};
  send(open);
  unanswered_.insert(open.stream);
  return add_stream(open).make_socket();
}

bool GatewaySession::needs_fast_tick() const {
  return Session::needs_fast_tick() || links_.backing_off(owner().now());
}

void GatewaySession::dispatch(const Frame& frame) {
  std::visit([this](const auto& each) { on_frame(each); }, frame);
}

void GatewaySession::on_frame(const Status& status) {
  auto* stream = find(status.stream);
  if (stream == nullptr) {
    forget_unknown(status.stream);
    return;
  }
  if (status.has(Status::reached)) {
    unanswered_.erase(status.stream);
    refusing_.erase(stream->open().port);
  }
  apply(*stream, status);
}

void GatewaySession::on_frame(const Refuse& refusal) {
  auto* stream = find(refusal.stream);
  if (stream == nullptr) return;
  refusing_.insert(stream->open().port);
  stream->abort(Error::aborted(), printable(refusal.reason), true);
}

void GatewaySession::on_frame(const Claim& claim) {
  if (!links_.claim(claim, owner().now())) {
    owner().write_log(log::Level::warning,
                      "refused a link that did not come from the agent, although it had the ticket");
  }
  schedule_pending();
}

// Repeats the Open of each unanswered stream, since it may have been lost with the previous control link.
void GatewaySession::on_connect() {
  had_plain_link_at_ = owner().now();
  for (const auto id : unanswered_) {
    if (const auto* stream = find(id)) send(stream->open());
  }
}

void GatewaySession::on_restore(TunnelStream& stream) {
  if (!stream.state().theirs().has(Status::reached)) unanswered_.insert(stream.open().stream);
}

void GatewaySession::on_offline() {
  // Across an upgrade the agent keeps its streams, and may have passed their first bytes on already.
  if (expects_login()) return;
  abort_unanswered(Error::timed_out(), "its link is down");
}

void GatewaySession::on_end(const std::string& reason) {
  abort_unanswered(Error::aborted(), reason);
}

// Aborts, as refused, the unanswered streams that can start over, so that their clients are held again or go to another
// agent.
void GatewaySession::abort_unanswered(Error error, const std::string& reason) {
  for (const auto id : unanswered_) {
    if (auto* stream = find(id); stream != nullptr && stream->can_start_over()) stream->abort(error, reason, true);
  }
}

void GatewaySession::on_tick(Duration now, bool heartbeat) {
  if (heartbeat) links_.drop_expired(now, round_trip());
  if (online() && !waiting_[0].empty()) request_fast_tick();
  if (!online()) on_offline();  // again, in case the login after an upgrade has not come
}

// A stream is on the shared link whenever it has no link of its own, and has one of its own only while it is busy.
void GatewaySession::choose_link(TunnelStream& stream) {
  const auto& open = stream.open();
  const auto& state = stream.state();
  if (!state.linked() && unanswered_.contains(open.stream) && refusing_.contains(open.port)) return;
  const auto now = owner().now();
  update_activity(stream);
  if (!state.linked()) {
    if (state.mine().generation > 0 && !peer_upgrades()) stream.activity().record_own_link_lost(now);
    share(stream, "has lost its link");
  } else if (!state.shared() && !stream.activity().busy(now) && online()) {
    share(stream, "has turned quiet");
  }
  if (const auto encrypted = memory::has_headroom() ? wanted_link(stream) : std::nullopt) {
    if (waiting_[0].empty()) had_plain_link_at_ = now;
    waiting_.at(*encrypted ? 1 : 0).insert(open.stream);
  }
}

void GatewaySession::update_activity(TunnelStream& stream) {
  const auto& state = stream.state();
  const auto& mine = state.mine();
  const auto& theirs = state.theirs();
  const bool peer_waits = std::min(theirs.sent, mine.limit) > mine.received + (kMinWindow / 2);
  if (state.shared() && (stream.queued.sending || peer_waits)) stream.activity().record_waiting();
  stream.activity().update(owner().now(), round_trip(), mine.received + theirs.received);
  // A stream keeps its own link while moving might lose bytes, or would send many of them a second time.
  const bool stays = mine.has(Status::fragile) || theirs.has(Status::fragile) || state.exceeds_limit();
  if (state.linked() && !state.shared() && stays) stream.activity().record_busy(owner().now());
}

// Whether the link that the stream waits for must be encrypted. Nullopt if it waits for none.
std::optional<bool> GatewaySession::wanted_link(TunnelStream& stream) const {
  const bool pays = stream.state().shared() && !stream.abort_reason() && stream.activity().link_pays(owner().now());
  return pays ? stream.needs_encryption() : std::nullopt;
}

void GatewaySession::share(TunnelStream& stream, std::string_view why) {
  const auto generation = stream.state().mine().generation + 1;
  if (generation > 1) {
    owner().write_log(log::Level::debug,
                      fmt::format("stream {} {}, and goes on over the shared link", stream.open().stream, why));
  }
  stream.attach_shared(generation);
}

void GatewaySession::on_remove(TunnelStream& stream) {
  unanswered_.erase(stream.open().stream);
  for (auto& queue : waiting_) queue.erase(stream.open().stream);
}

void GatewaySession::on_streams_handled() {
  links_.free_discarded();
  if (online()) assign_links();
}

void GatewaySession::assign_links() {
  static constexpr std::size_t kMaxOrderedForWaiting = 32;
  const auto now = owner().now();
  const auto& [for_plain, for_encrypted] = waiting_;
  if (links_.has(false)) had_plain_link_at_ = now;
  serve_queue(false, false);
  serve_queue(true, true);
  const bool fall_back =
      !for_plain.empty() && now - had_plain_link_at_ > timers::kWaitForPlainLink + (5 * round_trip());
  if (fall_back && links_.has(true)) {
    owner().write_log(
        log::Level::warning,
        "unencrypted links do not get through, so streams take encrypted ones; if a firewall insists on TLS, "
        "set encrypt to always");
    serve_queue(false, true);
  }
  if (!for_plain.empty()) request_fast_tick();
  const auto more = [](std::size_t waiting) { return std::min(waiting, kMaxOrderedForWaiting); };
  links_.order(false, more(for_plain.size()), now);
  links_.order(true, more(for_encrypted.size() + (fall_back ? for_plain.size() : 0)), now);
}

// Gives idle links of the kind `encrypted` to the streams that wait for the kind `wants_encrypted`, oldest first.
void GatewaySession::serve_queue(bool wants_encrypted, bool encrypted) {
  for (auto& queue = waiting_.at(wants_encrypted ? 1 : 0); !queue.empty(); queue.erase(queue.begin())) {
    auto* stream = find(*queue.begin());
    if (stream == nullptr || wanted_link(*stream) != wants_encrypted) continue;
    auto link = links_.take_newest(encrypted);
    if (!link) return;
    owner().write_log(log::Level::debug, fmt::format("stream {} goes on over a new link", stream->open().stream));
    stream->activity().record_own_link(owner().now());
    stream->attach(stream->state().mine().generation + 1, std::move(*link));
  }
}

}  // namespace towline::tunnel
