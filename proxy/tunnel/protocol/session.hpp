#pragma once

#include <deque>
#include <map>
#include <set>

#include "proxy/os/log.hpp"
#include "proxy/tunnel/protocol/idle_links.hpp"

namespace towline::tunnel {

// All that lasts between one gateway process and one agent process, from one login to the next. It is a state machine:
// its owner gives it frames, links and the time, and it opens no socket and reads no clock.
class Session final : TunnelStream::Callbacks {
 public:
  class Callbacks {
   public:
    [[nodiscard]] virtual Duration now() const = 0;
    virtual void send(const Frame& frame) = 0;
    // Frames may be gathered until this is called.
    virtual void flush() = 0;
    // Asks for run_pending() once the running callback has returned.
    virtual void defer_run_pending() = 0;
    virtual void write_log(log::Level level, std::string what) = 0;

    // On the agent. It hands over the stream with accept(), or says why not.
    virtual void on_open(const Open& /*open*/) {}
    virtual void on_welcome(const Welcome& /*repeated*/) {}
    virtual void on_ticket(const Ticket& /*ticket*/) {}

   protected:
    ~Callbacks() = default;
  };

  struct Options {
    Role role = Role::gateway;
    std::size_t window = 0;
    std::size_t their_window = 0;
    // How many links the gateway keeps ready.
    std::size_t idle_plain_links = 0;
    std::size_t idle_encrypted_links = 0;
    std::size_t links_at_once = 64;  // of each kind, being dialled
  };

  Session(Callbacks& owner, ReplayPool& pool, const Options& options);

  // A control link has been logged in, in place of any other, or has been lost.
  void connect();
  void disconnect();
  void receive(const Frame& frame);
  // Returns how soon it wants the next one.
  Duration tick();
  // Does what has come up since the last time. This is where users of streams are called.
  void run_pending();
  // Asks the owner for that.
  void schedule_pending();
  // Resets every stream.
  void end(const std::string& reason);

  // On the gateway, while it is online.
  std::unique_ptr<net::Socket> open(std::uint16_t port, config::Encryption encrypt, Duration resume,
                                    const target::ClientInfo& client_info = {});
  // On the agent.
  std::unique_ptr<net::Socket> accept(const Open& open);
  void refuse(const Open& open, std::string reason);

  IdleLinks& idle_links() { return idle_links_; }
  [[nodiscard]] bool online() const { return connected_ && !silent_; }
  // Whether something has come up that should not wait for the tick that was last asked for.
  [[nodiscard]] bool needs_fast_tick() const { return fast_tick_ || idle_links_.backing_off(owner_.now()); }
  [[nodiscard]] Duration silence() const { return owner_.now() - heard_at_; }
  [[nodiscard]] Duration round_trip() const { return round_trip_; }
  [[nodiscard]] std::size_t streams() const { return streams_.size(); }

 private:
  void mark_pending(TunnelStream& lane) override;
  void send(const Frame& frame);
  TunnelStream& add_stream(const Open& open);
  TunnelStream* find(StreamId stream);
  void take(const Open& open);
  void take(const Status& status);
  void take(const Refuse& refusal);
  void take(const Forget& forget);
  void take(const Claim& claim);
  void record_heard();
  void go_offline();
  void run_pending(TunnelStream& lane);
  void remove(TunnelStream& lane);
  void give_links();
  void serve_queue(bool wants_encrypted, bool encrypted);

  Callbacks& owner_;
  ReplayPool& pool_;
  Options options_;
  IdleLinks idle_links_;
  std::map<StreamId, TunnelStream> streams_;
  std::vector<std::map<StreamId, TunnelStream>::node_type> removed_;
  std::deque<StreamId> pending_;
  std::array<std::set<StreamId>, 2> waiting_;  // for a plain link, and for a sealed one
  std::set<StreamId> unanswered_;              // opened, and not yet heard of from the agent
  std::set<std::uint16_t> refusing_;           // ports whose streams get no link until their target is reached
  StreamId last_stream_ = 0;
  Duration heard_at_{0};
  Duration had_plain_link_at_{0};
  Duration next_beat_{0};
  Duration ticked_at_{0};
  Duration asleep_{0};  // in all, which is not held against streams
  Duration round_trip_{0};
  bool connected_ = false;
  bool silent_ = false;
  bool fast_tick_ = false;
  bool run_scheduled_ = false;
};

}  // namespace towline::tunnel
