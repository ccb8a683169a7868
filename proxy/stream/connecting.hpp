#pragma once

#include <memory>
#include <span>
#include <vector>

#include "proxy/pump/loop_resources.hpp"
#include "proxy/route/route_port.hpp"
#include "proxy/target/dialer.hpp"
#include "tls/client_hello.hpp"

namespace towline::route {

struct SavedConnecting {
  static auto fields(auto& r) {
    return std::tie(r.dialer, r.received, r.sent, r.held, r.pending, r.sent_past_hello, r.client_ended, r.target_ended,
                    r.hang_up_passed_on, r.timed);
  }

  target::SavedDialer dialer;
  std::string received;
  std::uint64_t sent = 0;
  bool held = false;
  bool pending = false;
  bool sent_past_hello = false;
  bool client_ended = false;
  bool target_ended = false;
  bool hang_up_passed_on = false;
  bool timed = false;
};

// The first phase of a stream, in which it can change targets without the client noticing. It lasts while the client is
// held, and while the client has sent at most one TLS hello and the target has sent nothing. Through a tunnel, it also
// lasts until the agent has reached its own target.
class Connecting final : net::SocketCallbacks, target::Dialer::Callbacks {
 public:
  struct Connected {
    std::unique_ptr<net::Socket> target;
    target::Candidate chosen;
    std::size_t already_sent = 0;
    std::span<const char> from_client;  // read, and not yet sent
    std::span<const char> from_target;
  };

  enum class Failure : std::uint8_t { no_target, client_left, idle };

  class Callbacks {
   public:
    // Either call ends the Connecting's work. Neither may destroy it.
    virtual void on_connected(Connected connected) = 0;
    virtual void on_connect_failed(Failure failure) = 0;
    // A dial has given this socket, which may yet be dropped for another.
    virtual void on_target(net::Socket& target) = 0;
    // The client has a target, at least for now.
    virtual void on_hold_over() = 0;

   protected:
    ~Callbacks() = default;
  };

  // Everything that is read from `client` is also fed to `hello`.
  Connecting(pump::LoopResources& resources, net::Socket& client, tls::HelloInspector& hello, RoutePort& port,
             const target::ClientInfo& client_info, Callbacks& owner);

  // `received` has been read from the client already.
  void start(std::string_view received);
  void stop_holding() { dialer_.stop_holding(); }
  void cancel();
  // Drops a silent target and dials again. Returns false if that would lose bytes, or if no target is available.
  bool try_another_target();

  // Leaves target() and chosen() for the caller to save.
  SavedConnecting save(std::vector<net::SavedSocket>& sockets) const;
  // Instead of start(). `target` is null while the client is held.
  void restore(const SavedConnecting& saved, std::unique_ptr<net::Socket> target, const target::Candidate& chosen,
               net::RestoredSockets& sockets);

  [[nodiscard]] bool held() const { return held_; }
  [[nodiscard]] std::size_t buffered() const { return received_.size(); }
  [[nodiscard]] std::size_t sent() const { return target_ ? sent_ : 0; }
  [[nodiscard]] const net::Socket* target() const { return target_.get(); }
  // Null while there is no target().
  [[nodiscard]] const target::Candidate* chosen() const { return target_ ? &dialer_.chosen() : nullptr; }

 private:
  void on_ready() override;
  void on_dialled(std::unique_ptr<net::Socket> socket) override;
  void on_dial_failed() override;
  void drop_target();
  void set_held(bool held);
  void read_client();
  void record_activity();
  void record_reached();
  bool await_remote_connect();
  void send_received();
  void after_hang_up();
  void pass_on_hang_up();
  void finish(std::span<const char> from_target = {});

  pump::LoopResources& resources_;
  net::Socket& client_;
  tls::HelloInspector& hello_;
  RoutePort& port_;
  Callbacks& owner_;
  target::Dialer dialer_;
  event::Timer grace_;
  event::Timer idle_;
  std::unique_ptr<net::Socket> target_;
  std::vector<char> received_;
  std::size_t sent_ = 0;
  Duration idle_timeout_;
  std::optional<std::chrono::steady_clock::time_point> began_ = std::chrono::steady_clock::now();  // reset once timed
  bool held_ = false;
  bool pending_ = false;
  bool sent_past_hello_ = false;  // more than a hello was sent while the connect state was pending
  bool client_ended_ = false;
  bool target_ended_ = false;
  bool hang_up_passed_on_ = false;
};

}  // namespace towline::route
