#include "proxy/upgrade/listeners.hpp"

#include <algorithm>

#include "proxy/net/network.hpp"
#include "proxy/os/process.hpp"

namespace towline::upgrade {

template <>
struct Conversion<route::ListenerRegistry> {
  using Registry = route::ListenerRegistry;

  // Calls `visit` with the endpoint and the socket of each listener of that protocol.
  template <class Visit>
  static void for_each(const Registry& registry, bool udp, const Visit& visit) {
    if (udp) {
      for (const auto& [at, weak] : registry.open_udp_) {
        if (const auto socket = weak.lock()) visit(at, *socket);
      }
    } else {
      for (const auto& [at, acceptor] : registry.open_) visit(at, acceptor->listener());
    }
  }

  static bool has(const Registry& registry, const Endpoint& at, bool udp) {
    return udp ? registry.open_udp_.contains(at) && !registry.open_udp_.at(at).expired() : registry.open_.contains(at);
  }

  static bool is_taken_by_another(const Registry& registry, const Endpoint& wanted, bool udp) {
    const auto all = net::listeners_on(wanted.port, udp);
    return std::ranges::any_of(all, [&](const IpAddress& address) {
      const Endpoint at{.address = address, .port = wanted.port};
      return (at == wanted || route::blocks(at, wanted)) &&
             std::ranges::count(all, address) > (has(registry, at, udp) ? 1 : 0);
    });
  }

  // The next program closes our listeners that are in the way, so only another program's may fail the trial.
  static Result<void> try_beside_own(Registry& registry, const Registry::Request& wanted) {
    const Endpoint at{.address = wanted.bind.address, .port = wanted.port};
    auto request = wanted;
    bool in_the_way = false;
    std::vector<std::function<void()>> undo;
    for_each(registry, wanted.udp, [&](const Endpoint& old, auto& listener) {
      if (!route::blocks(old, at)) return;
      in_the_way = true;
      if (old.address.is_any()) {
        request.port = 0;  // the port is ours on every address, and a trial on it would take our clients
      } else {
        undo.emplace_back([&listener, before = listener.share_port(true)] { listener.share_port(before); });
        request.reuse_port = true;
      }
    });
    auto trial = registry.try_open(request);
    for (const auto& each : undo) each();
    // Such a trial is also let in by another program that shares the port, which the real listener would not be.
    if (trial && in_the_way && !wanted.reuse_port && is_taken_by_another(registry, at, wanted.udp))
      return registry.on_failure(wanted, Error::in_use());
    return trial;
  }
};

Result<void> try_listeners(route::ListenerRegistry& registry, const std::vector<WantedListeners>& wanted) {
  using Own = Conversion<route::ListenerRegistry>;
  static constexpr std::size_t kForStarting = 16;
  std::size_t added = 0;
  for (auto [request, count] : wanted) {
    const auto before = added;
    Endpoint at{.address = request.bind.address, .port = request.port};
    for (auto left = count; left > 0; --left, ++at.port) added += Own::has(registry, at, request.udp) ? 0U : 1U;
    if (added == before) continue;
    // A range skips its taken ports, so only its address has to work.
    if (count > 1) request.port = 0;
    if (auto trial = Own::try_beside_own(registry, request); !trial) return trial;
  }
  if (const auto free = added > 0 ? os::free_descriptors() : SIZE_MAX; added + kForStarting > free) {
    return problem(fmt::format("the new ports need {} descriptors, and {} are free", added, free),
                   "Expose fewer ports, or raise this process's limit on descriptors and restart it.");
  }
  return {};
}

void save_listeners(const route::ListenerRegistry& registry, Handover& handover) {
  for (const bool udp : {false, true}) {
    Conversion<route::ListenerRegistry>::for_each(registry, udp, [&](const Endpoint& at, const auto& listener) {
      if (const auto descriptor = listener.descriptor())
        (udp ? handover.udp_listeners : handover.listeners).push_back({.at = at, .descriptor = *descriptor});
    });
  }
}

void inherit_listeners(route::ListenerRegistry& registry, Inheritance& inheritance) {
  std::map<net::ListenAddress, std::uint32_t> all;
  for (const bool udp : {false, true}) {
    for (const auto& [at, descriptor] : udp ? inheritance.handover.udp_listeners : inheritance.handover.listeners)
      all.emplace(net::ListenAddress::of(at, udp), descriptor);
  }
  registry.inherit(std::move(all), inheritance.descriptors);
}

}  // namespace towline::upgrade
