#include "proxy/route/name_router.hpp"

#include <algorithm>
#include <array>

#include "proxy/base/text.hpp"

namespace towline::route {
namespace {

// A client that says nothing may be waiting for its server to speak first.
constexpr Duration kWaitForFirstByte = std::chrono::seconds(1);
constexpr Duration kWaitForWholeHello = std::chrono::seconds(5);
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
  if (waiting_.size() >= kMaxUnrouted) route(waiting_.front());
  auto& waiting = waiting_.emplace_back(*this, std::move(ports), number, std::move(client));
  waiting.client.socket->set_callbacks(waiting);
  waiting.timer.start(kWaitForFirstByte);
  take(waiting, received);
  read(waiting);
}

void NameRouter::take(Waiting& waiting, std::string_view bytes) {
  if (waiting.received.empty() && !bytes.empty()) waiting.timer.start(kWaitForWholeHello);
  waiting.hello.scan(bytes);
  waiting.received += bytes;
}

void NameRouter::read(Waiting& waiting) {
  while (waiting.hello.undecided() && waiting.received.size() < kMaxHelloWithFraming) {
    std::array<char, 4096> buffer;
    const auto room = std::min(buffer.size(), kMaxHelloWithFraming - waiting.received.size());
    const auto result = waiting.client.socket->read(std::span(buffer).first(room));
    if (result.status == net::IoResult::blocked) return;
    if (result.status != net::IoResult::moved) break;
    take(waiting, {buffer.data(), result.bytes});
  }
  route(waiting);
}

void NameRouter::route(Waiting& waiting) {
  const auto name = tls::server_name_in_hello(waiting.received).value_or("");
  const auto port = route_for(waiting.ports, lower(name));
  if (!port) ++waiting.ports.front()->counters().unknown_name;
  // A client that has sent nothing is most likely a check of the port.
  if (!port && !waiting.received.empty()) {
    unknown_log_.write(
        log::Level::warning,
        fmt::format("refused {} on port {}: it asks for {}; add a route with {} `sni`", waiting.client.peer.text(),
                    waiting.number, name.empty() ? "no name, as when it dials an address" : quote(name),
                    name.empty() ? "no" : "that"));
  }
  pass_on(waiting, port ? port->for_port(waiting.number) : nullptr);
}

void NameRouter::pass_on(Waiting& waiting, std::shared_ptr<RoutePort> port) {
  waiting.timer.stop();
  waiting.client.socket->clear_callbacks();
  Routed routed{.port = std::move(port), .client = std::move(waiting.client), .received = std::move(waiting.received)};
  loop_.deferred_delete(waiting_, waiting);
  on_routed_(std::move(routed));
}

void NameRouter::give_up_all() {
  while (!waiting_.empty()) pass_on(waiting_.front(), nullptr);
}

std::vector<IpAddress> NameRouter::peers() const {
  std::vector<IpAddress> all;
  all.reserve(waiting_.size());
  for (const auto& each : waiting_) all.push_back(each.client.peer.address);
  return all;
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
