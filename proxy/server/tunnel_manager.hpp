#pragma once

#include "proxy/tunnel/agent/agent.hpp"
#include "proxy/tunnel/gateway/gateway.hpp"

namespace towline::tunnel {

// The gateway and the agents of one process, if its Config has any.
class Tunnels {
 public:
  // Blocks, to make or read the gateway's key and to write the pairings.
  static Result<std::unique_ptr<Tunnels>> prepare(io::Loop& loop, const config::Config& config,
                                                  const std::filesystem::path& directory,
                                                  std::vector<Pairing> pairings);

  [[nodiscard]] route::Commons::Agents sources() { return Gateway::sources(gateway_.get()); }
  // How many of the free descriptors links, handshakes and copies need, besides one link for each stream.
  [[nodiscard]] std::size_t descriptors(std::size_t free) const;

  Result<void> listen(std::size_t free_descriptors);
  // `on_hopeless`, if given, is called when every gateway has refused a token that never worked.
  void start(route::Relay& relay, const std::function<void(const Problem&)>& on_hopeless);
  // The gateway and the agents must be set as they were; only routes may differ.
  void follow(const config::Config& config);
  [[nodiscard]] std::vector<PeerState> states() const;
  // Those that the other end has not finished with.
  [[nodiscard]] std::size_t streams() const;
  // Resets those, and closes all links. It can listen and start again afterwards.
  void close();

  [[nodiscard]] bool awaits_first_invitation() const { return gateway_ && gateway_->members().empty(); }

 private:
  Tunnels(io::Loop& loop, const config::Config& config, std::filesystem::path directory);
  void on_refused(const Pairing& pairing, const Problem& refusal,
                  const std::function<void(const Problem&)>& on_hopeless);

  io::Loop& loop_;
  const config::Config& config_;
  std::filesystem::path directory_;
  pump::PipePool pipes_;
  RetentionPool pool_;
  std::vector<std::pair<Pairing, tls::Identity>> pairings_;
  std::unique_ptr<Gateway> gateway_;
  std::list<Agent> agents_;
  log::Throttle refusal_log_;
};

}  // namespace towline::tunnel
