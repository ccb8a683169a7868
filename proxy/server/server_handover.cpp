// The part of Server that gathers its state for an upgrade, and takes that state over in the next program.
#include "proxy/base/text.hpp"
#include "proxy/event/poller.hpp"
#include "proxy/server/server.hpp"

namespace towline::server {

Result<void> Server::may_upgrade(const Successor& successor) const {
  if (!os::can_exec_in_place()) {
    return problem("on Windows, a process cannot hand its streams to a new program",
                   "Restart it. For a service, run `towline service install` again with the new towline.exe.");
  }
  if (options_.make_task) return problem("`bootstrap` would run its command a second time", "Restart it as `forward`.");
  if (stopping_) return problem("towline is stopping", "Start it again.");
  if (state_ != State::listening) return problem("towline does not listen yet", "It has no streams, so restart it.");
  return successor.keys ? tunnels_.check_keys_stay(*successor.keys) : Result<void>();
}

std::optional<std::size_t> Server::prepare_to_save() {
  static constexpr std::size_t kPerStream = 1024;
  if (!relay_) return std::nullopt;
  const auto records =
      kPerStream * (1 + relay_->streams_by_id().size() + relay_->flows().listed().size() + tunnels_.streams());
  return relay_->prepare_to_save().transform([&](std::size_t held) { return held + records + tunnels_.memory_held(); });
}

Handover Server::save() {
  Handover handover;
  handover.version = options_.version;
  handover.started = started_;
  handover.log_level = log_level_;
  handover.reloads = reloader_.successes();
  handover.failed_reloads = reloader_.failures();
  handover.free_descriptors = free_descriptors_;
  handover.admin_socket = admin_.descriptor();
  handover.poller = loop_.poller().descriptor();
  handover.listeners = listeners_.save();
  handover.udp_listeners = listeners_.save_udp();
  if (relay_) handover.relay = relay_->save(handover.sockets, handover.udp_sockets);
  handover.tunnels = tunnels_.save();
  return handover;
}

void Server::restore_before_listening(route::Relay& relay) {
  const auto& handover = inheritance_->handover;
  started_ = handover.started;
  log_level_ = handover.log_level;
  reloader_.set_counts(handover.reloads, handover.failed_reloads);
  listeners_.inherit(handover.listeners, handover.udp_listeners, inheritance_->descriptors);
  relay.restore_state(handover.relay);
}

// Closes what was not taken over. Only the slow part is left to a thread: a port that is gone must refuse at once.
void Server::end_inheritance() {
  listeners_.end_inheritance();
  if (!inheritance_) return;
  for (const auto& listener : inheritance_->handover.listeners) inheritance_->descriptors.close(listener.descriptor);
  leftovers_ = std::move(inheritance_);
  disposal_timer_.start(Duration{250});  // closing the old epoll set takes a core, which the waiting streams need first
}

void Server::dispose_of_leftovers() {
  disposal_.start(
      [rest = std::move(leftovers_)]() mutable {
        rest.reset();
        return true;
      },
      [](bool /*done*/) {});
}

void Server::restore_streams(route::Relay& relay) {
  const auto& handover = inheritance_->handover;
  net::RestoredSockets sockets;
  sockets.reserve(2 * handover.relay.streams.size());
  std::size_t carried = 0;
  const auto unwatched = loop_.poller().watch_many(
      [&] {
        for (const auto& saved : handover.sockets)
          sockets.add(saved.id, net::restore_socket(loop_, saved, inheritance_->descriptors));
        for (const auto& [id, descriptor] : handover.udp_sockets) {
          if (auto channel = net::DatagramChannel::inherit(loop_, inheritance_->descriptors.take(descriptor)))
            sockets.add_channel(id, std::move(*channel));
        }
      },
      [&] {
        tunnels_.restore(handover.tunnels, sockets);
        carried = relay.restore_streams(handover.relay, sockets);
      });
  carried -= std::min(carried, unwatched);
  const auto flows =
      std::ranges::count(handover.relay.flows.open, false, [](const auto& flow) { return flow.info.one_way; });
  carried += relay.flows().listed().size();
  const auto lost = handover.relay.streams.size() + static_cast<std::size_t>(flows) - carried;
  admin::Done done;
  done.text = fmt::format("upgraded from {} to {}: {} {} carried, and {} could not be", handover.version,
                          options_.version, carried, carried == 1 ? "stream" : "streams", lost);
  log::info("{}", done.text);
  if (lost > 0) {
    done.warning = {.what = fmt::format("{} {} cut", lost, lost == 1 ? "stream is" : "streams are"),
                    .fix = "Their clients have to connect again."};
  }
  upgraded_.emplace(done);
  for (const auto& missed : listeners_.missed()) {
    const Problem found{.what = fmt::format("{}; but it {}", done.text, missed.what),
                        .fix = missed.fix + "\nThen upgrade again."};
    log::write(log::Level::error, one_line(found));
    upgraded_.emplace(std::unexpected(found));
  }
}

}  // namespace towline::server
