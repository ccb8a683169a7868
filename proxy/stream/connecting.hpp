#pragma once

#include <memory>
#include <span>
#include <vector>

#include "proxy/pump/transfer.hpp"
#include "proxy/route/admission.hpp"
#include "proxy/target/dialer.hpp"
#include "tls/client_hello.hpp"

namespace towline::stream {

// The stage in which a stream can change targets without the client noticing. It lasts while the client is held, and
// while the client has sent at most one TLS hello and the target has sent nothing. Through a tunnel, it also lasts
// until the agent has reached its own target.
class Connecting final : net::SocketCallbacks, target::Dialer::Callbacks {
 public:
  struct Connected {
    pump::Transfer::Sockets sockets;
    target::Candidate chosen;
    std::size_t already_sent = 0;
    std::span<const char> from_client;  // read, and not yet sent
    std::span<const char> from_target;
  };

  class Callbacks {
   public:
    // Either call ends the Connecting's work. Neither may destroy it.
    virtual void on_connected(Connected connected) = 0;
    virtual void on_unserved(std::unique_ptr<net::Socket> client, std::string_view how) = 0;

   protected:
    ~Callbacks() = default;
  };

  // Everything that is read from `client` is also fed to `hello`. `port` and `permit` must last until it has ended.
  Connecting(pump::Resources& resources, std::unique_ptr<net::Socket> client, tls::HelloInspector& hello,
             route::RoutePort& port, const route::Admission::Permit& permit, const target::ClientInfo& client_info,
             Callbacks& owner);

  // `received` has been read from the client, and fed to `hello`, already.
  void start(std::string_view received);
  // Stops waiting for a target that has not answered yet.
  void stop_holding();
  void abort(std::string_view why);
  // Drops a silent target and dials again. Returns false if that would lose bytes, or if no target is available.
  bool try_another_target();

  [[nodiscard]] bool held() const { return is_held(phase_); }
  // Null while it has no target.
  [[nodiscard]] const target::Candidate* chosen() const { return target_ ? &dialer_.chosen() : nullptr; }

 private:
  template <class>
  friend struct upgrade::Conversion;

  enum class Phase : std::uint8_t {
    inactive,           // before start(), and after the end
    dialling,           // it has no target
    awaiting_remote,    // it has a socket, but the host at its other end has yet to reach the target
    awaiting_reply,     // the target has sent nothing so far
    hung_up,            // and has closed; the client may yet send a hello that another target can get
    hang_up_passed_on,  // the client has been told, so no other target can serve it
  };

  static bool is_held(Phase phase) { return phase == Phase::dialling || phase == Phase::awaiting_remote; }
  void on_ready() override;
  void on_dialled(std::unique_ptr<net::Socket> socket) override;
  void on_dial_failed() override;
  void enter(Phase phase);
  void set_target(std::unique_ptr<net::Socket> socket);
  void drop_target(Phase next = Phase::dialling);
  [[nodiscard]] bool may_replay() const { return phase_ != Phase::hang_up_passed_on && !sent_past_hello_; }
  void read_client();
  void record_activity();
  void record_reached();
  bool await_remote_connect();
  void send_received();
  void after_hang_up();
  void pass_on_hang_up();
  void finish(std::span<const char> from_target = {});

  pump::Resources& resources_;
  std::unique_ptr<net::Socket> client_;
  tls::HelloInspector& hello_;
  route::RoutePort& port_;
  const route::Admission::Permit& permit_;
  Callbacks& owner_;
  target::Dialer dialer_;
  event::Timer grace_;
  event::Timer idle_;
  std::unique_ptr<net::Socket> target_;
  std::vector<char> received_;
  std::size_t sent_ = 0;
  std::optional<std::chrono::steady_clock::time_point> began_ = std::chrono::steady_clock::now();  // reset once timed
  Phase phase_ = Phase::inactive;
  bool sent_past_hello_ = false;  // the target got more than a hello while it was awaiting_remote
  bool client_ended_ = false;
  bool hold_cut_short_ = false;  // so the log must not blame the target
};

}  // namespace towline::stream
