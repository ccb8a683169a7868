#include "proxy/stream/name_router.hpp"

#include <algorithm>
#include <array>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

// For a client's first byte, and again for the rest of its hello. One that stays silent waits for its server to speak.
constexpr Duration kWaitForHello = std::chrono::seconds(5);
// With these, waiting clients hold at most 32 MiB.
constexpr std::size_t kMaxUnrouted = 1024;
constexpr std::size_t kMaxHelloWithFraming = 2 * tls::HelloInspector::kMaxHello;

// The route that has the name; else the one with its wildcard; else the one without names. Null if there is none.
std::shared_ptr<RoutePort> route_for(const RoutePorts& ports, std::string name) {
  if (name.ends_with('.')) name.pop_back();
  const auto dot = name.find('.');
  for (const auto& wanted : {name, dot == 0 || dot == std::string::npos ? "" : fmt::format("*{}", name.substr(dot))}) {
    const auto found = std::ranges::find_if(
        ports, [&](const auto& port) { return std::ranges::count(port->route().sni, wanted) > 0; });
    if (found != ports.end()) return *found;
  }
  const auto rest = std::ranges::find_if(ports, [](const auto& port) { return port->route().sni.empty(); });
  return rest == ports.end() ? nullptr : *rest;
}

}  // namespace

void NameRouter::add(RoutePorts ports, std::uint16_t number, net::Listener::Client client, std::string_view received) {
  if (waiting_.size() >= kMaxUnrouted) {
    // The oldest of the client that has the most, so that nobody can push out the others.
    refuse(*std::ranges::max_element(waiting_, {}, [](const Waiting& each) { return each.place->count(); }),
           "too many clients have yet to send their TLS hello");
  }
  auto& waiting = waiting_.emplace_back(*this, std::move(ports), number, std::move(client));
  waiting.client.socket->set_callbacks(waiting);
  waiting.timer.start(kWaitForHello);
  take(waiting, received);
  read(waiting, false);
}

void NameRouter::take(Waiting& waiting, std::string_view bytes) {
  if (waiting.received.empty() && !bytes.empty()) waiting.timer.start(kWaitForHello);
  waiting.hello.scan(bytes);
  waiting.received += bytes;
}

void NameRouter::read(Waiting& waiting, bool timed_out) {
  while (waiting.hello.undecided() && waiting.received.size() < kMaxHelloWithFraming) {
    std::array<char, 4096> buffer;
    const auto room = std::min(buffer.size(), kMaxHelloWithFraming - waiting.received.size());
    const auto result = waiting.client.socket->read(std::span(buffer).first(room));
    if (result.status == net::IoResult::blocked && !timed_out) return;
    if (result.status != net::IoResult::moved) break;
    take(waiting, {buffer.data(), result.bytes});
    timed_out = timed_out && !waiting.timer.running();  // its first bytes start the timer anew
  }
  route(waiting);
}

// The route without `sni` may lead to another cluster, so it gets no client whose hello might have asked for a name.
void NameRouter::route(Waiting& waiting) {
  const auto name = waiting.received.empty() || waiting.hello.state() == tls::HelloInspector::State::not_tls
                        ? std::optional<std::string>("")
                        : tls::server_name_in_hello(waiting.received);
  if (waiting.received.empty() && waiting.client.socket->error()) {
    pass_on(waiting, nullptr);
  } else if (!name) {
    refuse(waiting, "its TLS hello is unfinished, malformed or over 16 KiB");
  } else if (const auto port = route_for(waiting.ports, lower(*name))) {
    pass_on(waiting, port->for_port(waiting.number));
  } else if (waiting.received.empty()) {
    refuse(waiting, "");  // most likely a check of the port
  } else {
    refuse(waiting, name->empty() ? "it asks for no name, as when it dials an address; add a route with no `sni`"
                                  : fmt::format("it asks for {}; add a route with that `sni`", quote(*name)));
  }
}

// Logs nothing if `why` is empty.
void NameRouter::refuse(Waiting& waiting, std::string_view why) {
  ++waiting.ports.front()->counters().unknown_name;
  if (!why.empty()) {
    unknown_log_.write(log::Level::warning,
                       fmt::format("refused {} on port {}: {}", waiting.client.peer.text(), waiting.number, why));
  }
  pass_on(waiting, nullptr);
}

void NameRouter::pass_on(Waiting& waiting, std::shared_ptr<RoutePort> port) {
  waiting.timer.stop();
  waiting.connection.reset();
  waiting.place.reset();
  waiting.client.socket->clear_callbacks();
  Routed routed{.port = std::move(port), .client = std::move(waiting.client), .received = std::move(waiting.received)};
  loop_.deferred_delete(waiting_, waiting);
  on_routed_(std::move(routed));
}

void NameRouter::give_up_all() {
  while (!waiting_.empty()) pass_on(waiting_.front(), nullptr);
}

void NameRouter::reconfigure(const std::function<const RoutePorts*(const net::ListenAddress&)>& find) {
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    auto& each = *next++;
    if (const auto* ports =
            find(net::ListenAddress::of({.address = each.client.dialled, .port = each.number}, false))) {
      each.ports = *ports;
    } else {
      pass_on(each, nullptr);
    }
  }
}

std::vector<SavedUnrouted> NameRouter::save(std::vector<net::SavedSocket>& sockets) const {
  std::vector<SavedUnrouted> saved;
  for (const auto& each : waiting_) {
    if (!each.client.socket->save(sockets)) continue;
    saved.push_back({.client = each.client.socket->id(),
                     .peer = each.client.peer,
                     .dialled = {.address = each.client.dialled, .port = each.number},
                     .received = each.received});
  }
  return saved;
}

}  // namespace towline::route
