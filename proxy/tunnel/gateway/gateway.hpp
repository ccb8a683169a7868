#pragma once

#include "proxy/base/json.hpp"
#include "proxy/discovery/providers.hpp"
#include "proxy/net/network.hpp"
#include "proxy/tunnel/enrolment/agent_registry.hpp"
#include "proxy/tunnel/gateway/remote_agent.hpp"

namespace towline::tunnel {

// Accepts logins from enrolled agents, and provides connections to the routes that have an agent as their target.
class Gateway {
 public:
  // The Config must have a gateway.
  Gateway(event::Loop& loop, PayloadPool& pool, std::shared_ptr<const config::Config> config,
          const std::filesystem::path& directory, AgentRegistry registry, tls::Identity identity);

  // The factory of agent providers for a RouteTable. If `gateway` is null, the providers never have a destination.
  static discovery::Providers::MakeForAgent providers(Gateway* gateway);

  // Opens the gateway's port and returns its addresses as text. `capacity` limits the number of pending links.
  Result<std::string> listen(route::ListenerRegistry& listeners, std::size_t capacity);
  void reconfigure(std::shared_ptr<const config::Config> config);
  // Closes the port, and resets every stream.
  void close();
  void announce_upgrade();
  const Sightings& sightings() { return sightings_.current(); }

  [[nodiscard]] const std::vector<AgentRecord>& members() const { return registry_.members(); }
  [[nodiscard]] const tls::Digest& key() const { return identity_.fingerprint(); }
  [[nodiscard]] std::size_t streams() const;
  // The state of every enrolled agent, connected or not.
  [[nodiscard]] std::vector<PeerState> states() const;
  // For `invite`: the gateway's key, and the ports of each target that is an agent.
  [[nodiscard]] Json routes_json() const;

 private:
  template <class>
  friend struct upgrade::Conversion;

  void on_login(AcceptedLink link, const Login& login);
  void on_data_link(AcceptedLink link, const tls::Secret& ticket);
  void admit(AcceptedLink link, const tls::Digest& key, const Login& login, const RegistryWatcher::Verdict& verdict);
  RemoteAgent& agent_called(const std::string& name, const tls::Digest& key);
  void disconnect_revoked();
  void disconnect(const std::string& name);
  void update(Sightings& sightings) const;

  event::Loop& loop_;
  PayloadPool& pool_;
  std::shared_ptr<const config::Config> config_;
  tls::Identity identity_;
  Welcome welcome_;
  net::NetworkMarker marker_;
  log::Throttle login_log_;
  log::Throttle ticket_log_;
  RemoteAgents agents_;
  // Links that await the registry's verdict. They are kept here, not in the registry's callbacks, because another
  // thread may be the one to destroy those.
  std::map<std::uint64_t, AcceptedLink> logins_;
  std::uint64_t last_login_ = 0;
  std::size_t pending_capacity_ = 0;
  RegistryWatcher registry_;
  SightingLog sightings_;
  std::optional<GatewayListener> listener_;
};

}  // namespace towline::tunnel
