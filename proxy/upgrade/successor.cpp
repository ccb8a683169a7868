#include "proxy/upgrade/successor.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "proxy/admin/instances.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/tunnel/enrolment/state.hpp"
#include "proxy/upgrade/conversions.hpp"

namespace towline::upgrade {
namespace {

std::string_view why_not_resumed(const tunnel::Open& open) {
  return open.resume_ms == 0 ? R"(its route has resume = "0s")" : "the tunnel has no copy of its bytes in flight";
}

// Whether the stream has closed here, while its last bytes are on a link and in no replay buffer.
bool would_lose_its_end(const saved::TunnelStream& stream, bool session_stays) {
  using tunnel::Status;
  return stream.user == 0 && stream.mine.sent > stream.theirs.received && !stream.theirs.has(Status::closed) &&
         (!session_stays || stream.open.resume_ms == 0 || stream.mine.has(Status::fragile));
}

// Foresees, from the records alone, what restore_streams() will make of them.
class CutFinder {
 public:
  CutFinder(const Handover& handover, const Successor& successor) : relay_(handover.relay), successor_(successor) {
    std::ranges::transform(relay_.ports, std::back_inserter(keys_), key_of);
    const auto gateway_file = path_text(tunnel::registry_path({}));
    for (const auto& each : handover.tunnels.remote_agents) add_session(each.session, gateway_file);
    for (const auto& each : handover.tunnels.agents) add_session(each.session, each.enrolment);
    for (const auto& each : relay_.streams) add(each.id, each.client_address, each.port, why_cut(each));
    for (const auto& each : relay_.flows.open) {
      if (!each.info.one_way) add(each.info.id, each.info.client.peer, each.port, why_cut(each));
    }
  }

  std::vector<std::string> lines;

 private:
  static constexpr std::string_view kNoTunnel = "the new configuration or token leaves its tunnel out";

  void add(route::StreamId id, const Endpoint& client, std::uint32_t port, std::string_view why) {
    if (why.empty()) return;
    const auto& old = relay_.ports.at(port);
    lines.push_back(fmt::format("{}: {}", admin::stream_name(id, client.text(), old.listen, old.udp), why));
  }

  void add_session(const saved::Session& session, const std::string& file) {
    const bool stays = !successor_.keys || successor_.keys->contains(file);
    for (const auto& stream : session.streams) {
      if (would_lose_its_end(stream, stays))
        lines.push_back(fmt::format("a stream to port {}: its last bytes are still in the tunnel", stream.open.port));
      if (stream.user == 0) continue;
      if (!relay_.lost_streams.empty()) tunnelled_[stream.user] = &stream.open;
      if (!stays) without_tunnel_.insert(stream.user);
    }
    for (const auto& flow : session.flows) {
      if (!stays && flow.user != 0) without_tunnel_.insert(flow.user);
    }
  }

  [[nodiscard]] std::string_view why_cut(const saved::Stream& stream) const {
    if (without_tunnel_.contains(stream.client) || without_tunnel_.contains(stream.target)) return kNoTunnel;
    if (std::ranges::binary_search(relay_.lost_streams, stream.id)) return why_lost(stream);
    const auto continues = [&](const route::PortKey& port) { return port.claim_to(keys_.at(stream.port)) > 0; };
    return stream.chosen.label.empty() && !has_port(continues) ? "it is held for a route that is gone" : "";
  }

  // For a stream with a socket that does not outlast the process.
  [[nodiscard]] std::string_view why_lost(const saved::Stream& stream) const {
    if (stream.chosen.label.starts_with("kube:")) return "the TLS of a kube: port-forward ends in this process";
    for (const auto socket : {stream.client, stream.target}) {
      if (const auto found = tunnelled_.find(socket); found != tunnelled_.end()) return why_not_resumed(*found->second);
    }
    // A session leaves out a stream that has failed. That one is being reset already.
    return relay_.ports.at(stream.port).is_tunnel || !stream.chosen.agent.empty() ? "" : "it cannot be carried";
  }

  [[nodiscard]] std::string_view why_cut(const saved::Flow& flow) const {
    if (without_tunnel_.contains(flow.client) || without_tunnel_.contains(flow.target)) return kNoTunnel;
    const auto& old = keys_.at(flow.port);
    const auto continues = [&, target = target::Label(flow.chosen.label)](const route::PortKey& port) {
      return port.claim_to(old) > 0 && port.is_tunnel() == old.is_tunnel() && port.leads_to(target);
    };
    const auto& dialled = flow.info.client.dialled;
    const auto is_reached = [&](const WantedListeners& each) {
      const auto& [first, count] = each;
      return first.udp && dialled.port >= first.port && dialled.port - first.port < count &&
             (first.bind.address == dialled.address || first.bind.address == dialled.address.wildcard());
    };
    const bool listens = old.is_tunnel() || !successor_.ports || std::ranges::any_of(successor_.listeners, is_reached);
    return listens && has_port(continues) ? "" : "its port or its target is gone";
  }

  template <class Test>
  [[nodiscard]] bool has_port(const Test& test) const {
    return !successor_.ports || std::ranges::any_of(*successor_.ports, test);
  }

  const saved::Relay& relay_;
  const Successor& successor_;
  std::vector<route::PortKey> keys_;                          // of relay_.ports
  std::map<saved::SocketId, const tunnel::Open*> tunnelled_;  // only to explain lost streams
  std::set<saved::SocketId> without_tunnel_;
};

}  // namespace

std::vector<std::string> streams_cut(const Handover& handover, const Successor& successor) {
  return CutFinder(handover, successor).lines;
}

}  // namespace towline::upgrade
