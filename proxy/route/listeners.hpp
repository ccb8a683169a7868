#pragma once

#include <map>

#include "proxy/net/listener.hpp"
#include "proxy/route/route_table.hpp"

namespace towline::route {

// Null for an optional address that this host cannot have. `bind` and `ports` are how the user spells those settings.
Result<std::unique_ptr<io::Listener>> open_listener(io::Loop& loop, const config::Bind& address, std::uint16_t port,
                                                    bool reuse_port, io::Observer& observer, const std::string& bind,
                                                    const std::string& ports);

// The listeners of a Table's routes.
class Entrances {
 public:
  class Owner {
   public:
    // While it is, clients wait in the system's queue, until resume().
    virtual bool full() = 0;
    // The last clients of a listener that closes come even if it is full.
    virtual void on_client(const std::shared_ptr<Port>& port, io::Listener::Client client) = 0;

   protected:
    ~Owner() = default;
  };

  Entrances(io::Loop& loop, Owner& owner);

  // Makes them those of `table`. One that it has too stays open. After an error, all are as they were.
  Result<void> follow(const Table& table);
  void resume();
  void close();

  [[nodiscard]] bool empty() const { return open_.empty(); }
  [[nodiscard]] bool has(const config::Endpoint& at) const { return open_.contains(at); }

 private:
  struct Entrance final : io::Observer {
    Entrance(Entrances& all, std::shared_ptr<Port> served) : owner(all), port(std::move(served)) {}
    void on_ready() override { owner.accept(*this); }

    Entrances& owner;
    std::shared_ptr<Port> port;
    std::unique_ptr<io::Listener> listener;
    bool paused = false;
  };

  using Open = std::map<config::Endpoint, Entrance>;

  struct Wish {
    std::shared_ptr<Port> port;
    config::Bind bind;
  };

  Result<void> open(Open& into, const Wish& wish);
  Result<void> open_all(Open& into, const std::vector<Wish>& wishes);
  [[nodiscard]] std::vector<config::Endpoint> in_the_way_of(const config::Endpoint& at) const;
  void close(Open::iterator entry);
  void accept(Entrance& entrance);
  void pause(Entrance& entrance);

  io::Loop& loop_;
  Owner& owner_;
  Open open_;
  std::vector<Entrance*> paused_;
  io::Timer resume_timer_;
  log::Throttle error_log_;
};

}  // namespace towline::route
