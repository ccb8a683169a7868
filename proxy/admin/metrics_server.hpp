#pragma once

#include <list>

#include "proxy/admin/snapshot.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/http/message.hpp"
#include "proxy/net/write_buffer.hpp"
#include "proxy/route/listener_registry.hpp"
#include "proxy/target/local_addresses.hpp"

namespace towline::admin {

// Serves /metrics, /healthz and /readyz, one request to a connection, to private peers and to this host.
class MetricsServer final {
 public:
  static constexpr std::size_t kMaxScrapers = 16;

  // With `refresh`, `take_snapshot` also starts probes of targets, whose results show in a later snapshot.
  MetricsServer(event::Loop& loop, const target::LocalAddresses& local_addresses,
                std::function<Snapshot(bool refresh)> take_snapshot);

  Result<void> listen(route::ListenerRegistry& registry, const config::ListenConfig& at);

 private:
  class Scraper final : net::SocketCallbacks {
   public:
    Scraper(MetricsServer& server, std::unique_ptr<net::Socket> socket);

    void send(int status, std::string_view type, std::string_view body);
    // Ends the connection, and hands this object to the loop for deletion.
    void close();

    std::uint64_t awaited_rendering = 0;  // the number of the /metrics rendering to send; 0 for none

   private:
    void on_ready() override;
    void answer(const http::Request& request);

    MetricsServer& server_;
    std::unique_ptr<net::Socket> socket_;
    std::string received_;
    std::optional<http::Request> request_;
    net::WriteBuffer response_;
    bool answered_ = false;
    bool input_ended_ = false;
    event::Timer deadline_;
  };

  void on_client(net::Listener::Client client);
  void render();

  event::Loop& loop_;
  const target::LocalAddresses& local_addresses_;
  std::function<Snapshot(bool)> take_snapshot_;
  std::vector<std::unique_ptr<route::Acceptor>> acceptors_;
  std::list<Scraper> scrapers_;  // oldest first
  std::uint64_t renderings_ = 0;
  log::Throttle refusal_log_;
  event::Work renderer_;
};

}  // namespace towline::admin
