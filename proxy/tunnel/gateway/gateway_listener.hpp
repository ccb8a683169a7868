#pragma once

#include <list>
#include <map>

#include "config/config.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/net/listener.hpp"
#include "proxy/tunnel/protocol/framed_link.hpp"
#include "tls/tls_socket.hpp"

namespace towline::tunnel {

// The gateway's port, and the connections on it that have not yet said who they are. Their number and their time
// are bounded; when it is full, a new one pushes out the one that is least likely to be an agent.
class Lobby {
 public:
  // One that has said all it has to.
  struct Guest {
    Wire wire;
    config::Endpoint peer;
    std::optional<tls::Digest> key;  // if it speaks TLS
  };

  class Owner {
   public:
    virtual void on_login(Guest guest, const Login& login) = 0;
    virtual void on_data_link(Guest guest, const tls::Secret& ticket) = 0;

   protected:
    ~Owner() = default;
  };

  Lobby(io::Loop& loop, const tls::Identity& identity, std::size_t capacity, Owner& owner);

  // Returns where it listens.
  Result<std::vector<config::Endpoint>> listen(const config::Listen& gateway);

 private:
  struct Door final : io::Observer {
    explicit Door(Lobby& owner) : lobby(owner) {}
    void on_ready() override { lobby.accept(*this); }

    Lobby& lobby;
    std::unique_ptr<io::Listener> listener;
  };

  struct Visitor final : io::Observer {
    Visitor(Lobby& owner, Guest arrived, Duration until) : lobby(owner), guest(std::move(arrived)), deadline(until) {}
    void on_ready() override { lobby.advance(*this); }

    Lobby& lobby;
    Guest guest;
    Duration deadline;
    tls::TlsSocket* tls = nullptr;
    bool spoke = false;
    bool greeted = false;
  };

  void accept(Door& door);
  void make_room();
  void advance(Visitor& visitor);
  bool sniff(Visitor& visitor);
  void greet(Visitor& visitor, const Preamble& preamble);
  void turn_away(Visitor& visitor, std::string_view reason);
  Guest leave(Visitor& visitor);
  void expire();

  io::Loop& loop_;
  const tls::Identity& identity_;
  std::size_t capacity_;
  Owner& owner_;
  std::list<Door> doors_;
  std::list<Visitor> visitors_;  // oldest first
  std::map<config::IpAddress, std::size_t> crowds_;
  io::Timer expiry_;
  io::Timer reopen_;
  log::Throttle stranger_log_;
  log::Throttle version_log_;
};

}  // namespace towline::tunnel
