#pragma once

#include "proxy/net/network.hpp"
#include "proxy/route/route_table.hpp"
#include "proxy/tunnel/enrolment/agent_registry.hpp"
#include "proxy/tunnel/gateway/remote_agent.hpp"

namespace towline::tunnel {

// Lets enrolled agents in, and is the source of connections for the routes that lead to them.
class Gateway final : Lobby::Owner {
 public:
  // The Config must have a gateway.
  Gateway(io::Loop& loop, RetentionPool& pool, const config::Config& config, const std::filesystem::path& directory,
          Roster roster, tls::Identity identity);

  // For a Table. Without a gateway, its sources never have an agent.
  static route::Commons::Agents sources(Gateway* gateway);

  // Returns where it listens. `capacity` is for connections that have not logged in.
  Result<std::vector<config::Endpoint>> listen(std::size_t capacity);
  void follow(const config::Config& config);
  // Closes the port, and resets every stream.
  void close();

  [[nodiscard]] const std::vector<Member>& members() const { return roster_.members(); }
  [[nodiscard]] std::size_t streams() const;
  // Of every agent that has enrolled.
  [[nodiscard]] std::vector<PeerState> states() const;

 private:
  class AgentSource;

  void on_login(Lobby::Guest guest, const Login& login) override;
  void on_data_link(Lobby::Guest guest, const tls::Secret& ticket) override;
  void admit(Lobby::Guest guest, const tls::Digest& key, const Login& login, const LiveRoster::Verdict& verdict);
  void cut_revoked();

  io::Loop& loop_;
  RetentionPool& pool_;
  config::Config config_;
  tls::Identity identity_;
  Welcome welcome_;
  io::NetworkMarker marker_;
  log::Throttle login_log_;
  log::Throttle ticket_log_;
  std::map<std::string, std::unique_ptr<RemoteAgent>> agents_;
  // Here, not in the roster's callbacks, which another thread may be the last to hold.
  std::map<std::uint64_t, Lobby::Guest> applicants_;
  std::uint64_t last_applicant_ = 0;
  std::size_t lobby_capacity_ = 0;
  LiveRoster roster_;
  std::optional<Lobby> lobby_;
};

}  // namespace towline::tunnel
