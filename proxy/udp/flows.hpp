#pragma once

#include <functional>
#include <list>
#include <map>

#include "proxy/route/client_counts.hpp"
#include "proxy/route/route_port.hpp"
#include "proxy/udp/batching.hpp"

namespace towline::udp {

class Flows;

// The datagrams between one UDP client and one target. It owns a channel to each.
class Flow {
 public:
  struct Ends {
    std::shared_ptr<route::RoutePort> port;
    target::Candidate chosen;
    std::unique_ptr<net::DatagramChannel> client;
    std::unique_ptr<net::DatagramChannel> target;
  };

  Flow(Flows& owner, const target::FlowInfo& info, Ends ends);
  Flow(const Flow&) = delete;
  Flow& operator=(const Flow&) = delete;

  [[nodiscard]] const target::FlowInfo& info() const { return info_; }
  [[nodiscard]] const route::RoutePort& port() const { return *ends_.port; }
  [[nodiscard]] const target::Candidate& chosen() const { return ends_.chosen; }
  [[nodiscard]] const route::Traffic& traffic() const { return traffic_; }
  [[nodiscard]] Duration started_at() const { return started_at_; }
  [[nodiscard]] Duration active_at() const { return active_at_; }

 private:
  friend class Flows;
  template <class>
  friend struct upgrade::Conversion;

  struct Side final : net::DatagramChannel::Callbacks {
    Side(Flow& owner, bool client) : flow(owner), is_client(client) {}
    void on_datagrams(net::Datagrams datagrams, std::size_t lost) override { flow.relay(is_client, datagrams, lost); }
    void on_closed(std::string_view fault) override { flow.on_closed(is_client, fault); }

    Flow& flow;
    bool is_client;
  };

  void relay(bool from_client, net::Datagrams datagrams, std::size_t lost);
  void on_closed(bool by_client, std::string_view fault);

  Flows& owner_;
  target::FlowInfo info_;
  Side client_side_{*this, true};
  Side target_side_{*this, false};
  Ends ends_;
  route::ClientCounts::Share share_;  // null for a flow that has no cap
  route::Traffic traffic_;
  Duration started_at_;
  Duration active_at_;
  std::list<Flow>::iterator position_;
  bool active_ = false;    // since the last sweep
  bool answered_ = false;  // the same
  bool ever_answered_ = false;
  bool refreshed_ = false;
};

// Owns every flow of the process, and ends those that are idle or over the limit.
class Flows {
 public:
  using ById = std::map<route::StreamId, Flow*>;
  // The port that goes on with a flow after a reload. Null if there is none.
  using FindPort = std::function<std::shared_ptr<route::RoutePort>(const Flow&)>;

  // Flows are numbered together with streams, from `last_id` on.
  Flows(event::Loop& loop, target::LocalAddresses& local_addresses, route::StreamId& last_id,
        std::function<bool()> has_streams);

  // `per_client` applies to clients outside the private ranges.
  void set_limits(std::size_t limit, std::size_t per_client);
  // Starts a flow for an admitted client. If it can have no target, the channel is destroyed.
  void start(std::shared_ptr<route::RoutePort> port, std::unique_ptr<net::DatagramChannel> client,
             target::FlowInfo info);
  // Destroys the flow.
  void close(Flow& flow, std::string_view how, bool clean = false);
  void close_all();
  void stop_batching() { batching_.stop(); }
  // Moves each flow to its new port, or ends it if that no longer has its target or admits its client. Returns
  // how many were ended for the latter.
  std::size_t reconfigure(const FindPort& find_port);

  // The flows that are shown beside streams: all but those that VXLAN's clients share.
  [[nodiscard]] const ById& listed() const { return listed_; }
  [[nodiscard]] bool empty() const { return flows_.empty(); }
  [[nodiscard]] std::uint64_t closed() const { return closed_; }
  // Of open flows too.
  [[nodiscard]] const route::Traffic& traffic() const { return traffic_; }

 private:
  friend class Flow;
  template <class>
  friend struct upgrade::Conversion;

  std::expected<Flow::Ends, std::string> open_target(route::RoutePort& port, const target::FlowInfo& info);
  Flow& add(const target::FlowInfo& info, Flow::Ends ends);
  void shrink_to(std::size_t count);
  void make_room_for(const IpAddress& peer);
  void sweep();
  void review(Flow& flow);

  event::Loop& loop_;
  target::LocalAddresses& local_addresses_;
  route::StreamId& last_id_;
  std::size_t limit_ = 0;
  std::size_t per_client_ = 1;
  route::ClientCounts counts_;
  std::list<Flow> flows_;  // the longest idle first
  ById listed_;
  std::uint64_t closed_ = 0;
  route::Traffic traffic_;
  Batching batching_;
  event::Timer timer_;
  log::Throttle limit_log_;
  log::Throttle cap_log_;
  log::Throttle drop_log_;
};

}  // namespace towline::udp
