#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "proxy/tunnel/gateway/gateway.hpp"

namespace towline::tunnel {
namespace {

// Its destinations are the connected agents that its target leads to, and that offer any of its ports.
class AgentProvider final : public target::Provider {
  static const std::string& name_of(const target::Destination& destination) {
    return std::get<std::string>(destination);
  }

  // The names of the route's online agents that offer the port, or that do not.
  [[nodiscard]] auto connected(bool offering) const {
    const auto matches = [this, offering](const auto& entry) {
      return entry.second->serves(name_) && entry.second->online() && entry.second->offers(ports_) == offering;
    };
    return agents_ | std::views::filter(matches) | std::views::keys;
  }

 public:
  AgentProvider(const RemoteAgents& agents, config::Encryption encrypt, Duration resume, std::string name,
                const config::PortMap& ports)
      : agents_(agents), encrypt_(encrypt), resume_(resume), name_(std::move(name)), ports_(ports) {}

  [[nodiscard]] std::shared_ptr<Provider> for_port(std::uint16_t port) const override {
    return std::make_shared<AgentProvider>(agents_, encrypt_, resume_, name_, ports_.only(port));
  }

  [[nodiscard]] const std::vector<target::Destination>& destinations() const override {
    // Callers still hold the returned list when this is called again, so replace it only if the agents have changed.
    if (!std::ranges::equal(connected(true), destinations_, {}, {}, name_of)) {
      destinations_.clear();
      std::ranges::copy(connected(true), std::back_inserter(destinations_));
    }
    return destinations_;
  }

  [[nodiscard]] bool absent() const override { return connected(true).empty() && connected(false).empty(); }

  [[nodiscard]] std::string last_error() const override {
    auto others = connected(false);
    if (!others.empty())
      return fmt::format("agent {0} does not offer port {1}; start it with -p {1}", others.front(), ports_.text());
    if (!name_.empty()) return fmt::format("agent {} is not connected", name_);
    for (const auto& [name, agent] : agents_) {
      if (agent->online() && !agent->serves(name_))
        return fmt::format("no agent of its cluster is connected; {0} serves only routes to agent:{0}", name);
    }
    return "no agent is connected";
  }

  target::DialResult connect(const target::Destination& destination, std::uint16_t port,
                             const target::ClientInfo& client_info) override {
    const auto& agent = *agents_.at(name_of(destination));
    return agent.session()->open(port, std::max(encrypt_, agent.encryption()), resume_, client_info);
  }

  net::DatagramChannel::Opened open_channel(const target::Destination& destination, std::uint16_t port,
                                            const target::FlowInfo& flow) override {
    const OpenFlow open{.flow = flow.id,
                        .port = port,
                        .timeout_ms = static_cast<std::uint64_t>(flow.timeout.count()),
                        .one_way = flow.one_way,
                        .client_info = flow.client};
    auto channel = agents_.at(name_of(destination))->session()->add_flow(open);
    if (!channel) return std::unexpected(Error::protocol());
    return channel;
  }

  // Sends nothing: the agent writes the PROXY header to the target.
  [[nodiscard]] bool send_proxy_header(net::Socket& /*socket*/,
                                       const target::ClientInfo& /*client_info*/) const override {
    return true;
  }

  [[nodiscard]] std::string describe(const target::Destination& destination, std::uint16_t port) const override {
    return fmt::format("agent:{}:{}", name_of(destination), port);
  }

  [[nodiscard]] bool is_tunnel() const override { return true; }

  // An upgrade must refuse no client, not even one that is not held.
  [[nodiscard]] bool resolving() const override {
    return std::ranges::any_of(
        agents_, [this](const auto& entry) { return entry.second->serves(name_) && entry.second->expects_login(); });
  }

 private:
  const RemoteAgents& agents_;
  config::Encryption encrypt_;
  Duration resume_;
  std::string name_;
  config::PortMap ports_;
  mutable std::vector<target::Destination> destinations_;
};

}  // namespace

discovery::Providers::MakeForAgent Gateway::providers(Gateway* gateway) {
  static const RemoteAgents none;
  const auto* agents = gateway == nullptr ? &none : &gateway->agents_;
  return [agents](const config::AgentTarget& spec, const config::RouteConfig& route, const config::PortMap& ports) {
    return std::make_unique<AgentProvider>(*agents, route.encrypt, route.resume, spec.agent, ports);
  };
}

}  // namespace towline::tunnel
