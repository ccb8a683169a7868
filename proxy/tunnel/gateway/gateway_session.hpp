#pragma once

#include <set>

#include "proxy/tunnel/gateway/gateway_links.hpp"
#include "proxy/tunnel/protocol/session.hpp"

namespace towline::tunnel {

// The gateway's half of a Session. It opens streams, orders data links from the agent, and gives those to the streams.
class GatewaySession final : public Session {
 public:
  struct Options {
    Terms terms;
    std::size_t links_at_once = 64;  // how many of each kind the agent may be dialling
  };

  GatewaySession(Callbacks& owner, PayloadPool& pool, const Options& options);

  // Opens a stream to `port` on the agent. The session must be online.
  std::unique_ptr<net::Socket> open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                    const target::ClientInfo& client_info = {});
  GatewayLinks& idle_links() { return links_; }
  [[nodiscard]] bool needs_fast_tick() const override;

 private:
  using Session::on_frame;
  void on_frame(const Status& status);
  void on_frame(const Refuse& refusal);
  void on_frame(const Claim& claim);
  void on_frame(const Discard& discard) { links_.on_discard(discard.link); }
  // GatewayListener reads the Login, and SessionDriver the Goodbye. An agent has no reason to send the others.
  void on_frame(const Login& /*ignored*/) {}
  void on_frame(const Goodbye& /*ignored*/) {}
  void on_frame(const Welcome& /*ignored*/) {}
  void on_frame(const Ticket& /*ignored*/) {}
  void on_frame(const Open& /*ignored*/) {}
  void on_frame(const OpenFlow& /*ignored*/) {}

  void dispatch(const Frame& frame) override;
  [[nodiscard]] bool is_valid(StreamId id) const override { return id != 0 && id <= last_stream(); }
  void close_idle_links() override { links_.clear(); }
  void on_connect() override;
  void on_restore(TunnelStream& stream) override;
  void on_offline() override;
  void on_end(const std::string& reason) override;
  void on_tick(Duration now, bool heartbeat) override;
  void choose_link(TunnelStream& stream) override;
  void on_remove(TunnelStream& stream) override;
  void on_streams_handled() override;

  void abort_unanswered(Error error, const std::string& reason);
  void update_activity(TunnelStream& stream);
  std::optional<bool> wanted_link(TunnelStream& stream) const;
  void share(TunnelStream& stream, std::string_view why);
  void assign_links();
  void serve_queue(bool wants_encrypted, bool encrypted);

  GatewayLinks links_;
  std::array<std::set<StreamId>, 2> waiting_;  // streams that want their own link: [0] plain, [1] encrypted
  std::set<StreamId> unanswered_;              // streams whose target the agent has not yet reached
  std::set<std::uint16_t> refusing_;           // ports last refused: streams get no link until the target is reached
  Duration had_plain_link_at_{0};
};

}  // namespace towline::tunnel
