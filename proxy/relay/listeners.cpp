#include "proxy/relay/listeners.hpp"

#include <algorithm>

#include "proxy/base/text.hpp"

namespace towline::relay {
namespace {

constexpr int kAcceptsPerIteration = 32;
constexpr std::chrono::milliseconds kPauseAfterError{100};
constexpr std::size_t kMaxSkippedShown = 8;

// The ports of one range that are taken on one address.
struct RangeOutcome {
  std::vector<std::uint16_t> skipped;
  Error cause;
};

// A few taken ports are only worth a warning. All of them mean that something else serves this range, but
// an upgrade cannot turn back, and must keep its streams.
Result<void> report_skipped(const route::RoutePort& range, const IpAddress& address, const RangeOutcome& outcome,
                            bool upgrading) {
  if (outcome.skipped.empty()) return {};
  if (outcome.skipped.size() == range.map().count && !upgrading) {
    return problem(fmt::format("cannot listen on any of {}{}: {}", host_and_port(address.text(), range.map().listen),
                               range.map().suffix(), outcome.cause.text()),
                   fmt::format("Free those ports, or choose an address with {}.", range.route().option_name("bind")));
  }
  const auto all = config::as_ranges(outcome.skipped, range.map().protocol);
  log::warning("skipping {}{} of the range {} on {}: {}; a reload or a restart tries again",
               list_text(std::span(all).first(std::min(all.size(), kMaxSkippedShown))),
               all.size() > kMaxSkippedShown ? " and more" : "", range.map().text(), address.text(),
               outcome.cause.text());
  return {};
}

}  // namespace

Listeners::Listeners(event::Loop& loop, route::ListenerRegistry& registry, route::Admission& admission,
                     udp::Flows& flows, OnClient on_client)
    : registry_(registry), flows_(flows), admission_(admission), on_client_(std::move(on_client)), error_log_(loop) {}

Listeners::Requests Listeners::requests_of(const route::RouteTable& table) {
  Requests requests;
  for (const auto& port : table.ports()) {
    for (const auto number : port->map().each()) {
      for (const auto& bind : port->route().binds) {
        auto& request = requests[{.port = number, .udp = port->map().is_udp(), .address = bind.address}];
        request.ports.push_back(port);
        request.optional = bind.optional;
      }
    }
  }
  return requests;
}

// If the port is taken, and only ranges want it, this sets `skipped` instead of failing.
Result<void> Listeners::open(ListenerMap& into, const net::ListenAddress& at, const BindRequest& request,
                             Error& skipped) {
  const auto& route = request.ports.front()->route();
  const bool in_range = std::ranges::all_of(request.ports, [](const auto& port) { return port->map().is_range(); });
  const route::ListenerRegistry::Request wanted{.bind = {.address = at.address, .optional = request.optional},
                                                .port = at.port,
                                                .reuse_port = route.reuse_port,
                                                .bind_option = route.option_name("bind"),
                                                .port_option = route.option_name("ports"),
                                                .udp = at.udp,
                                                .skipped = in_range ? &skipped : nullptr};
  auto& active = into[at];
  active.ports = request.ports;
  Result<bool> opened;
  if (at.udp) {
    opened =
        active.socket.emplace<Udp>(std::make_unique<udp::DatagramListener>(flows_, request.ports.front(), at.port))
            ->open(registry_, wanted);
  } else if (auto acceptor = registry_.open(wanted, accept_options(active, at.port))) {
    opened = *acceptor != nullptr;
    active.socket.emplace<Tcp>().acceptor = std::move(*acceptor);
  } else {
    opened = std::unexpected(acceptor.error());
  }
  if (!opened.value_or(false)) into.erase(at);
  return opened ? Result<void>() : std::unexpected(opened.error());
}

Result<void> Listeners::open_all(ListenerMap& into, const Requests& requests) {
  std::map<std::pair<const route::RoutePort*, IpAddress>, RangeOutcome> ranges;
  for (const auto& [at, request] : requests) {
    Error skipped;
    if (auto opened = open(into, at, request, skipped); !opened) return opened;
    if (!skipped) continue;
    auto& outcome = ranges[{request.ports.front().get(), at.address}];
    outcome.skipped.push_back(at.port);
    outcome.cause = skipped;
  }
  for (const auto& [range, outcome] : ranges) {
    if (auto reported = report_skipped(*range.first, range.second, outcome, registry_.inherits()); !reported)
      return reported;
  }
  return {};
}

std::vector<net::ListenAddress> Listeners::conflicts_with(const net::ListenAddress& at) const {
  std::vector<net::ListenAddress> found;
  for (auto old = open_.lower_bound({.port = at.port, .udp = at.udp, .address = {}});
       old != open_.end() && old->first.port == at.port && old->first.udp == at.udp; ++old) {
    if (route::blocks(old->first.endpoint(), at.endpoint())) found.push_back(old->first);
  }
  return found;
}

bool Listeners::has_any(const config::PortMap& map, const IpAddress& address) const {
  return std::ranges::any_of(map.each(), [&](std::uint16_t port) {
    return open_.contains({.port = port, .udp = map.is_udp(), .address = address});
  });
}

const Listeners::ActiveListener* Listeners::reached_at(const net::ListenAddress& at) const {
  const auto found = open_.find(open_.contains(at) ? at : at.wildcard());
  return found == open_.end() ? nullptr : &found->second;
}

std::unique_ptr<net::DatagramChannel> Listeners::make_channel(const Endpoint& peer, const Endpoint& dialled) const {
  const auto* listener = reached_at(net::ListenAddress::of(dialled, true));
  if (listener == nullptr) return nullptr;
  return std::get<Udp>(listener->socket)->make_channel({.remote = peer, .local = dialled.address});
}

Result<void> Listeners::reconfigure(const route::RouteTable& table) {
  auto free = requests_of(table);
  Requests staying;
  Requests blocked;
  for (auto next = free.begin(); next != free.end();) {
    const auto entry = next++;
    const auto& [at, request] = *entry;
    const auto& route = request.ports.front()->route();
    if (const auto old = open_.find(at); old == open_.end()) {
      if (!conflicts_with(at).empty()) blocked.insert(free.extract(entry));
    } else if (old->second.ports.front()->route().reuse_port == route.reuse_port) {
      staying.insert(free.extract(entry));
    } else {
      return problem(located(route.origin, fmt::format("reuse_port cannot change while {} is open", at.text())),
                     "Restart towline for that.");
    }
  }
  ListenerMap fresh;
  if (auto opened = open_all(fresh, free); !opened) return opened;
  if (auto opened = replace(fresh, blocked); !opened) return opened;
  for (auto next = open_.begin(); next != open_.end();) {
    const auto entry = next++;
    if (const auto kept = staying.find(entry->first); kept != staying.end()) {
      auto& active = entry->second;
      active.ports = std::move(kept->second.ports);
      if (const auto* datagrams = std::get_if<Udp>(&active.socket)) (*datagrams)->set_port(active.ports.front());
    } else {
      close(entry);
    }
  }
  open_.merge(fresh);
  return {};
}

// Opens the listeners that old ones are in the way of, after closing those. On an error, the old ones are opened again.
Result<void> Listeners::replace(ListenerMap& fresh, const Requests& blocked) {
  // Tries each address on any free port before closing anything. That catches the likeliest failure, an address that
  // this host lacks.
  std::set<IpAddress> tried;
  for (const auto& [at, request] : blocked) {
    if (!tried.insert(at.address).second) continue;
    const config::Bind bind{.address = at.address, .optional = request.optional};
    if (auto trial = registry_.try_open({.bind = bind, .bind_option = "`bind`", .port_option = "`bind`"}); !trial)
      return trial;
  }
  Requests to_restore;
  for (const auto& [at, request] : blocked) {
    for (const auto& old : conflicts_with(at)) {
      to_restore[old].ports = open_.at(old).ports;
      close(open_.find(old));
    }
  }
  auto opened = open_all(fresh, blocked);
  if (opened) return {};
  fresh.clear();
  if (const auto restored = open_all(open_, to_restore); !restored)
    log::write(log::Level::error, one_line(restored.error()));
  return opened;
}

route::Acceptor::Options Listeners::accept_options(ActiveListener& active, std::uint16_t number) {
  const auto on_error = [this, &active](Error error) {
    error_log_.write(log::Level::warning, fmt::format("cannot accept on port {} for now: {}; new clients wait",
                                                      active.ports.front()->map().text(), error.text()));
    pause(std::get<Tcp>(active.socket));  // so that it also tries again as soon as a stream has freed a descriptor
  };
  const auto may_accept = [this, &active] {
    if (!admission_.full(active.ports)) return true;
    pause(std::get<Tcp>(active.socket));
    return false;
  };
  const auto on_client = [this, &active, number](net::Listener::Client client) {
    on_client_(active.ports, number, std::move(client));
  };
  return {.batch = kAcceptsPerIteration,
          .pause_after_error = kPauseAfterError,
          .on_client = on_client,
          .on_error = on_error,
          .may_accept = may_accept};
}

void Listeners::pause(Tcp& tcp) {
  if (!std::exchange(tcp.paused, true)) paused_.push_back(&tcp);
}

void Listeners::resume() {
  // Rotates the order of the listeners, so that a busy port cannot take every free connection slot.
  if (paused_.size() > 1) std::ranges::rotate(paused_, paused_.begin() + 1);
  for (auto* tcp : std::exchange(paused_, {})) {
    tcp->paused = false;
    tcp->acceptor->resume();
  }
}

// Closing a listener resets the clients in its queue, so they are accepted first.
void Listeners::close(ListenerMap::iterator entry) {
  if (auto* tcp = std::get_if<Tcp>(&entry->second.socket)) {
    std::erase(paused_, tcp);
    tcp->acceptor->accept_waiting();
  }
  open_.erase(entry);
}

void Listeners::close() {
  while (!open_.empty()) close(open_.begin());
}

}  // namespace towline::relay
