#pragma once

#include <list>

#include "proxy/admin/snapshot.hpp"
#include "proxy/http/message.hpp"
#include "proxy/net/write_buffer.hpp"

namespace towline::admin {

// Serves /metrics, /healthz and /readyz, one request to a connection.
class MetricsServer final : io::Observer {
 public:
  static constexpr std::size_t kMostScrapers = 16;

  // `look` is told whether targets should be dialled for the next answer.
  MetricsServer(io::Loop& loop, std::function<Snapshot(bool refresh)> look);

  Result<void> listen(const config::Listen& at);

 private:
  class Scraper final : io::Observer {
   public:
    Scraper(MetricsServer& server, std::unique_ptr<io::Socket> socket);

    void send(int status, std::string_view type, std::string_view body);
    [[nodiscard]] bool over() const { return !socket_; }

    std::uint64_t awaited_rendering = 0;  // none

   private:
    void on_ready() override;
    void answer(const http::Request& request);
    void close();

    MetricsServer& server_;
    std::unique_ptr<io::Socket> socket_;
    std::string received_;
    std::optional<http::Request> request_;
    io::Outbox response_;
    bool answered_ = false;
    bool input_ended_ = false;
    io::Timer deadline_;
  };

  void on_ready() override;
  void render();

  io::Loop& loop_;
  std::function<Snapshot(bool)> look_;
  std::vector<std::unique_ptr<io::Listener>> listeners_;
  std::list<Scraper> scrapers_;  // oldest first
  std::uint64_t renderings_ = 0;
  io::Job renderer_;
  io::Timer retry_;
};

}  // namespace towline::admin
