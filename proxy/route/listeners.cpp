#include "proxy/route/listeners.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

constexpr int kAcceptsPerIteration = 32;
constexpr std::chrono::milliseconds kPauseAfterError{100};

}  // namespace

Listeners::Listeners(event::Loop& loop, net::ListenerRegistry& registry, Callbacks& owner)
    : registry_(registry), owner_(owner), error_log_(loop) {}

Result<void> Listeners::open(ListenerMap& into, const BindRequest& request) {
  const auto& route = request.port->route();
  const Endpoint at{.address = request.bind.address, .port = request.port->map().listen};
  auto& active = into[at];
  active.port = request.port;
  auto acceptor = registry_.open({.bind = request.bind,
                                  .port = at.port,
                                  .reuse_port = route.reuse_port,
                                  .bind_option = route.option_name("bind"),
                                  .port_option = route.option_name("ports")},
                                 accept_options(active));
  if (acceptor && *acceptor) {
    active.acceptor = std::move(*acceptor);
    return {};
  }
  into.erase(at);
  return acceptor ? Result<void>() : std::unexpected(acceptor.error());
}

Result<void> Listeners::open_all(ListenerMap& into, const std::vector<BindRequest>& requests) {
  for (const auto& request : requests) {
    if (auto opened = open(into, request); !opened) return opened;
  }
  return {};
}

std::vector<Endpoint> Listeners::conflicts_with(const Endpoint& at) const {
  std::vector<Endpoint> found;
  for (const auto& [old, active] : open_) {
    if (net::blocks(old, at)) found.push_back(old);
  }
  return found;
}

Result<void> Listeners::reconfigure(const RouteTable& table) {
  std::map<Endpoint, std::shared_ptr<RoutePort>> staying;
  std::vector<BindRequest> free;
  std::vector<BindRequest> blocked;
  std::set<Endpoint> conflicting;
  for (const auto& port : table.ports()) {
    const auto& route = port->route();
    for (const auto& bind : route.binds) {
      const Endpoint at{.address = bind.address, .port = port->map().listen};
      if (const auto old = open_.find(at); old == open_.end()) {
        const auto others = conflicts_with(at);
        conflicting.insert(others.begin(), others.end());
        (others.empty() ? free : blocked).push_back({.port = port, .bind = bind});
      } else if (old->second.port->route().reuse_port == route.reuse_port) {
        staying[at] = port;
      } else {
        return problem(located(route.origin, fmt::format("reuse_port cannot change while {} is open", at.text())),
                       "Restart towline for that.");
      }
    }
  }
  ListenerMap fresh;
  if (auto opened = open_all(fresh, free); !opened) return opened;
  // Tries each blocked address on any free port before closing anything. That catches the likeliest failure, an address
  // that this host lacks.
  for (const auto& [port, bind] : blocked) {
    const auto trial =
        registry_.open({.bind = bind, .bind_option = "`bind`", .port_option = "`bind`"}, {.on_client = nullptr});
    if (!trial) return std::unexpected(trial.error());
  }
  std::vector<BindRequest> to_restore;
  for (const auto& at : conflicting) {
    to_restore.push_back({.port = open_.at(at).port, .bind = {.address = at.address}});
    close(open_.find(at));
  }
  if (auto opened = open_all(fresh, blocked); !opened) {
    fresh.clear();
    if (const auto restored = open_all(open_, to_restore); !restored)
      log::write(log::Level::error, one_line(restored.error()));
    return opened;
  }
  for (auto next = open_.begin(); next != open_.end();) {
    const auto entry = next++;
    if (const auto port = staying.find(entry->first); port != staying.end()) {
      entry->second.port = port->second;
    } else {
      close(entry);
    }
  }
  open_.merge(fresh);
  return {};
}

net::Acceptor::Options Listeners::accept_options(ActiveListener& active) {
  const auto on_error = [this, &active](Error error) {
    error_log_.write(log::Level::warning, fmt::format("cannot accept on port {} for now: {}; new clients wait",
                                                      active.port->map().listen, error.text()));
    pause(active);  // so that it also tries again as soon as a stream has freed a descriptor
  };
  const auto may_accept = [this, &active] {
    if (!owner_.full(*active.port)) return true;
    pause(active);
    return false;
  };
  return {
      .batch = kAcceptsPerIteration,
      .pause_after_error = kPauseAfterError,
      .on_client = [this, &active](net::Listener::Client client) { owner_.on_client(active.port, std::move(client)); },
      .on_error = on_error,
      .may_accept = may_accept};
}

void Listeners::pause(ActiveListener& active) {
  if (!std::exchange(active.paused, true)) paused_.push_back(&active);
}

void Listeners::resume() {
  // Rotates the order of the listeners, so that a busy port cannot take every free connection slot.
  if (paused_.size() > 1) std::ranges::rotate(paused_, paused_.begin() + 1);
  for (auto* active : std::exchange(paused_, {})) {
    active->paused = false;
    active->acceptor->resume();
  }
}

// Closing a listener resets the clients in its queue, so they are accepted first.
void Listeners::close(ListenerMap::iterator entry) {
  auto& active = entry->second;
  std::erase(paused_, &active);
  active.acceptor->accept_waiting();
  open_.erase(entry);
}

void Listeners::close() {
  while (!open_.empty()) close(open_.begin());
}

}  // namespace towline::route
