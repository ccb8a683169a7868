#include "proxy/route/listeners.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

using Kind = Error::Kind;

constexpr int kAcceptsPerIteration = 32;
constexpr int kAcceptsAtClose = 4096;
constexpr std::chrono::milliseconds kPauseAfterError{100};

}  // namespace

Result<std::unique_ptr<net::Listener>> open_listener(event::Loop& loop, const config::Bind& address, std::uint16_t port,
                                                     bool reuse_port, net::SocketCallbacks& callbacks,
                                                     const std::string& bind, const std::string& ports) {
  const Endpoint at{.address = address.address, .port = port};
  auto listener = net::Listener::open(loop, at, reuse_port, callbacks);
  if (listener) return std::move(*listener);
  const auto error = listener.error();
  auto fix = net::Listener::advice(error, at, bind);
  if (error.kind() == Kind::no_such_address || error.kind() == Kind::no_family) {
    if (address.optional) return nullptr;
    fix = fmt::format(
        "This host does not have that address. Give {} one that it has, or leave it out to listen on all.", bind);
  } else if (error.kind() == Kind::exhausted) {
    fix = "Raise this process's limit on descriptors, or expose fewer ports.";
  } else if (fix.empty()) {
    fix = bind == ports ? fmt::format("Check {}.", bind) : fmt::format("Check {} and {}.", bind, ports);
  }
  return problem(fmt::format("cannot listen on {}: {}", at.text(), error.text()), fix);
}

Listeners::Listeners(event::Loop& loop, Callbacks& owner)
    : loop_(loop), owner_(owner), resume_timer_(loop, [this] { resume(); }), error_log_(loop) {}

Result<void> Listeners::open(Open& into, const BindRequest& request) {
  const auto& route = request.port->route();
  const Endpoint at{.address = request.bind.address, .port = request.port->map().listen};
  auto& active = into.try_emplace(at, *this, request.port).first->second;
  auto listener = open_listener(loop_, request.bind, at.port, route.reuse_port, active, route.option_name("bind"),
                                route.option_name("ports"));
  if (listener && *listener) {
    active.listener = std::move(*listener);
    return {};
  }
  into.erase(at);
  return listener ? Result<void>() : std::unexpected(listener.error());
}

Result<void> Listeners::open_all(Open& into, const std::vector<BindRequest>& requests) {
  for (const auto& request : requests) {
    if (auto opened = open(into, request); !opened) return opened;
  }
  return {};
}

// The system does not let one address and every address have the same port.
std::vector<Endpoint> Listeners::conflicts_with(const Endpoint& at) const {
  std::vector<Endpoint> found;
  for (const auto& [old, active] : open_) {
    if (old.port == at.port && (old.address == at.address.wildcard() || at.address == old.address.wildcard()))
      found.push_back(old);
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
  Open fresh;
  if (auto opened = open_all(fresh, free); !opened) return opened;
  // The likeliest failure is found before anything is closed.
  for (const auto& [port, bind] : blocked) {
    ActiveListener trial(*this, port);
    if (auto any = open_listener(loop_, bind, 0, false, trial, "`bind`", "`bind`"); !any)
      return std::unexpected(any.error());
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

void Listeners::accept(ActiveListener& active) {
  for (int count = 0; count < kAcceptsPerIteration; ++count) {
    if (owner_.full()) {
      pause(active);
      return;
    }
    auto client = active.listener->accept();
    if (client) {
      owner_.on_client(active.port, std::move(*client));
      continue;
    }
    if (client.error().kind() == Kind::would_block) return;
    error_log_.write(log::Level::warning, fmt::format("cannot accept on port {} for now: {}; new clients wait",
                                                      active.port->map().listen, client.error().text()));
    pause(active);
    resume_timer_.start(kPauseAfterError);
    return;
  }
  active.listener->yield();
}

void Listeners::pause(ActiveListener& active) {
  if (!std::exchange(active.paused, true)) paused_.push_back(&active);
}

void Listeners::resume() {
  // The port that went first goes last next time, so that a busy one cannot take every free place.
  if (paused_.size() > 1) std::ranges::rotate(paused_, paused_.begin() + 1);
  for (auto* active : std::exchange(paused_, {})) {
    active->paused = false;
    active->listener->yield();
  }
}

// Closing a listener resets the clients in its queue, so they are taken first.
void Listeners::close(Open::iterator entry) {
  auto& active = entry->second;
  std::erase(paused_, &active);
  for (int count = 0; count < kAcceptsAtClose; ++count) {
    auto client = active.listener->accept();
    if (!client) break;
    owner_.on_client(active.port, std::move(*client));
  }
  open_.erase(entry);
}

void Listeners::close() {
  while (!open_.empty()) close(open_.begin());
}

}  // namespace towline::route
