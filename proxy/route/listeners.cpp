#include "proxy/route/listeners.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

using Kind = io::Error::Kind;

constexpr int kAcceptsPerTurn = 32;
constexpr int kAcceptsAtClose = 4096;
constexpr std::chrono::milliseconds kPauseAfterError{100};

}  // namespace

Result<std::unique_ptr<io::Listener>> open_listener(io::Loop& loop, const config::Bind& address, std::uint16_t port,
                                                    bool reuse_port, io::Observer& observer, const std::string& bind,
                                                    const std::string& ports) {
  const config::Endpoint at{.address = address.address, .port = port};
  auto listener = io::Listener::open(loop, at, reuse_port, observer);
  if (listener) return std::move(*listener);
  const auto error = listener.error();
  auto fix = io::Listener::advice(error, at, bind);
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

Entrances::Entrances(io::Loop& loop, Owner& owner)
    : loop_(loop), owner_(owner), resume_timer_(loop, [this] { resume(); }), error_log_(loop) {}

Result<void> Entrances::open(Open& into, const Wish& wish) {
  const auto& route = wish.port->route();
  const config::Endpoint at{.address = wish.bind.address, .port = wish.port->map().listen};
  auto& entrance = into.try_emplace(at, *this, wish.port).first->second;
  auto listener =
      open_listener(loop_, wish.bind, at.port, route.reuse_port, entrance, route.spell("bind"), route.spell("ports"));
  if (listener && *listener) {
    entrance.listener = std::move(*listener);
    return {};
  }
  into.erase(at);
  return listener ? Result<void>() : std::unexpected(listener.error());
}

Result<void> Entrances::open_all(Open& into, const std::vector<Wish>& wishes) {
  for (const auto& wish : wishes) {
    if (auto opened = open(into, wish); !opened) return opened;
  }
  return {};
}

// The system does not let one address and every address have the same port.
std::vector<config::Endpoint> Entrances::in_the_way_of(const config::Endpoint& at) const {
  std::vector<config::Endpoint> found;
  for (const auto& [old, entrance] : open_) {
    if (old.port == at.port && (old.address == at.address.wildcard() || at.address == old.address.wildcard()))
      found.push_back(old);
  }
  return found;
}

Result<void> Entrances::follow(const Table& table) {
  std::map<config::Endpoint, std::shared_ptr<Port>> staying;
  std::vector<Wish> free;
  std::vector<Wish> blocked;
  std::set<config::Endpoint> in_the_way;
  for (const auto& port : table.ports()) {
    const auto& route = port->route();
    for (const auto& bind : route.binds) {
      const config::Endpoint at{.address = bind.address, .port = port->map().listen};
      if (const auto old = open_.find(at); old == open_.end()) {
        const auto others = in_the_way_of(at);
        in_the_way.insert(others.begin(), others.end());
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
    Entrance trial(*this, port);
    if (auto any = open_listener(loop_, bind, 0, false, trial, "`bind`", "`bind`"); !any)
      return std::unexpected(any.error());
  }
  std::vector<Wish> to_restore;
  for (const auto& at : in_the_way) {
    to_restore.push_back({.port = open_.at(at).port, .bind = {.address = at.address}});
    close(open_.find(at));
  }
  if (auto opened = open_all(fresh, blocked); !opened) {
    fresh.clear();
    if (const auto restored = open_all(open_, to_restore); !restored)
      log::write(log::Level::error, config::one_line(restored.error()));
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

void Entrances::accept(Entrance& entrance) {
  for (int count = 0; count < kAcceptsPerTurn; ++count) {
    if (owner_.full()) {
      pause(entrance);
      return;
    }
    auto client = entrance.listener->accept();
    if (client) {
      owner_.on_client(entrance.port, std::move(*client));
      continue;
    }
    if (client.error().kind() == Kind::would_block) return;
    error_log_.write(log::Level::warning, fmt::format("cannot accept on port {} for now: {}; new clients wait",
                                                      entrance.port->map().listen, client.error().text()));
    pause(entrance);
    resume_timer_.start(kPauseAfterError);
    return;
  }
  entrance.listener->yield();
}

void Entrances::pause(Entrance& entrance) {
  if (!std::exchange(entrance.paused, true)) paused_.push_back(&entrance);
}

void Entrances::resume() {
  // The port that went first goes last next time, so that a busy one cannot take every free place.
  if (paused_.size() > 1) std::ranges::rotate(paused_, paused_.begin() + 1);
  for (auto* entrance : std::exchange(paused_, {})) {
    entrance->paused = false;
    entrance->listener->yield();
  }
}

// Closing a listener resets the clients in its queue, so they are taken first.
void Entrances::close(Open::iterator entry) {
  auto& entrance = entry->second;
  std::erase(paused_, &entrance);
  for (int count = 0; count < kAcceptsAtClose; ++count) {
    auto client = entrance.listener->accept();
    if (!client) break;
    owner_.on_client(entrance.port, std::move(*client));
  }
  open_.erase(entry);
}

void Entrances::close() {
  while (!open_.empty()) close(open_.begin());
}

}  // namespace towline::route
