#pragma once

#include <map>

#include "proxy/net/listener.hpp"
#include "proxy/route/route_table.hpp"

namespace towline::route {

// Null for an optional address that this host cannot have. `bind` and `ports` are how the user spells those settings.
Result<std::unique_ptr<net::Listener>> open_listener(event::Loop& loop, const config::Bind& address, std::uint16_t port,
                                                     bool reuse_port, net::SocketCallbacks& callbacks,
                                                     const std::string& bind, const std::string& ports);

// The listeners of a RouteTable's routes.
class Listeners {
 public:
  class Callbacks {
   public:
    // While it is, clients wait in the system's queue, until resume().
    virtual bool full() = 0;
    // The last clients of a listener that closes come even if it is full.
    virtual void on_client(const std::shared_ptr<RoutePort>& port, net::Listener::Client client) = 0;

   protected:
    ~Callbacks() = default;
  };

  Listeners(event::Loop& loop, Callbacks& owner);

  // Makes them those of `table`. One that it has too stays open. After an error, all are as they were.
  Result<void> reconfigure(const RouteTable& table);
  void resume();
  void close();

  [[nodiscard]] bool empty() const { return open_.empty(); }
  [[nodiscard]] bool has(const Endpoint& at) const { return open_.contains(at); }

 private:
  struct ActiveListener final : net::SocketCallbacks {
    ActiveListener(Listeners& all, std::shared_ptr<RoutePort> served) : owner(all), port(std::move(served)) {}
    void on_ready() override { owner.accept(*this); }

    Listeners& owner;
    std::shared_ptr<RoutePort> port;
    std::unique_ptr<net::Listener> listener;
    bool paused = false;
  };

  using Open = std::map<Endpoint, ActiveListener>;

  struct BindRequest {
    std::shared_ptr<RoutePort> port;
    config::Bind bind;
  };

  Result<void> open(Open& into, const BindRequest& request);
  Result<void> open_all(Open& into, const std::vector<BindRequest>& requests);
  [[nodiscard]] std::vector<Endpoint> conflicts_with(const Endpoint& at) const;
  void close(Open::iterator entry);
  void accept(ActiveListener& active);
  void pause(ActiveListener& active);

  event::Loop& loop_;
  Callbacks& owner_;
  Open open_;
  std::vector<ActiveListener*> paused_;
  event::Timer resume_timer_;
  log::Throttle error_log_;
};

}  // namespace towline::route
