#pragma once

#include "proxy/tunnel/agent/agent.hpp"
#include "proxy/tunnel/gateway/gateway.hpp"
#include "proxy/upgrade/conversions.hpp"
#include "proxy/upgrade/successor.hpp"

namespace towline::server {

// The gateway and the agents of one process, if its Config has any.
class TunnelManager {
 public:
  // Creates the manager. Blocks to read or create the gateway's key, and to write the changed gateway bindings.
  static Result<std::unique_ptr<TunnelManager>> prepare(event::Loop& loop,
                                                        const std::shared_ptr<const config::Config>& config,
                                                        const std::filesystem::path& directory,
                                                        std::vector<tunnel::GatewayBinding> bindings);
  // Fails where prepare() would, but changes no state. Returns the keys that it would use.
  static Result<upgrade::Successor::Keys> check(const config::Config& config, const std::filesystem::path& directory,
                                                const std::vector<tunnel::GatewayBinding>& bindings);

  [[nodiscard]] discovery::Providers::MakeForAgent providers() { return tunnel::Gateway::providers(gateway_.get()); }
  // How many of the `free` descriptors to reserve for pending links, idle links and replay buffer pipes. The one link
  // of each stream is not included.
  [[nodiscard]] std::size_t descriptors(std::size_t free) const;

  Result<void> listen(route::ListenerRegistry& listeners, std::size_t free_descriptors);
  // `on_fatal`, if given, is called when every gateway has refused a token that never worked.
  void start(relay::Relay& relay, const std::string& version, const std::function<void(const Problem&)>& on_fatal);
  // Applies a reloaded Config. Its gateway and agent settings must be unchanged; only routes may differ.
  void reconfigure(const std::shared_ptr<const config::Config>& config);
  [[nodiscard]] std::vector<tunnel::PeerState> states() const;
  // The number of tunnel streams, including those closed here that the peer has not finished with.
  [[nodiscard]] std::size_t streams() const;
  // Resets all streams and closes all links. listen() and start() may be called again afterwards.
  void close();
  // Fails if the next program would have another key than this one, which the peers would not know.
  [[nodiscard]] Result<void> check_keys_stay(const upgrade::Successor::Keys& next) const;
  upgrade::saved::Tunnels save() { return upgrade::save_tunnels(gateway_.get(), agents_); }
  void announce_upgrade();
  // Call it after start(). It adds the sockets of the restored streams to `sockets`.
  void restore(const upgrade::saved::Tunnels& record, upgrade::RestoredSockets& sockets) {
    upgrade::restore_tunnels(gateway_.get(), agents_, record, sockets);
  }
  tunnel::Sightings sightings() { return gateway_ ? gateway_->sightings() : tunnel::Sightings(); }
  [[nodiscard]] Json routes_json() const { return gateway_ ? gateway_->routes_json() : Json::object(); }

  [[nodiscard]] bool awaits_first_invitation() const { return gateway_ && gateway_->members().empty(); }

 private:
  TunnelManager(event::Loop& loop, std::shared_ptr<const config::Config> config, std::filesystem::path directory);
  void on_refused(const tunnel::GatewayBinding& binding, const Problem& refusal,
                  const std::function<void(const Problem&)>& on_fatal);

  event::Loop& loop_;
  std::shared_ptr<const config::Config> config_;  // the initial Config; reloads change nothing that is read from it
  std::filesystem::path directory_;
  pump::PipePool pipes_;
  tunnel::PayloadPool pool_;
  std::vector<std::pair<tunnel::GatewayBinding, tls::Identity>> bindings_;
  std::unique_ptr<tunnel::Gateway> gateway_;
  std::list<tunnel::Agent> agents_;
  log::Throttle refusal_log_;
};

}  // namespace towline::server
