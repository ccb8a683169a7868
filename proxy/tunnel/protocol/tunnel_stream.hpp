#pragma once

#include <memory>
#include <string>

#include "proxy/net/socket.hpp"
#include "proxy/tunnel/protocol/encryption_choice.hpp"
#include "proxy/tunnel/protocol/replay_buffer.hpp"
#include "proxy/tunnel/protocol/stream_state.hpp"

namespace towline::tunnel {

class LaneSocket;

enum class Role : std::uint8_t { gateway, agent };

struct Link {
  LinkId id = 0;
  bool sealed = false;
  std::unique_ptr<io::Socket> socket;
};

// One end of one stream. It moves the payload between its user and whichever link it has, as its Ledger allows. It
// outlives its user's socket until the other end wants no more.
class Lane final : io::Observer {
 public:
  class Owner {
   public:
    // It has something to say or to be done. The owner calls back later, never from within this.
    virtual void touch(Lane& lane) = 0;

   protected:
    ~Owner() = default;
  };

  struct Terms {
    Role role = Role::gateway;
    std::size_t window = 0;
    std::uint64_t acknowledge_every = 0;
  };

  // Why it has been given up.
  struct Fate {
    io::Error error;
    std::string reason;
    bool refused = false;
  };

  Lane(Owner& owner, RetentionPool& pool, const Terms& terms, const Open& open);
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  // Once only.
  std::unique_ptr<io::Socket> make_socket();

  [[nodiscard]] const Open& open() const { return open_; }
  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] const std::optional<Fate>& fate() const { return fate_; }
  // Whether it needs a link now, and then whether a sealed one.
  [[nodiscard]] std::optional<bool> wanted_link() const;
  // Whether nothing but a TLS hello can have left, so that the stream may start again elsewhere.
  [[nodiscard]] bool can_start_over() const;

  // False if it is impossible; the stream is then given up.
  bool take(const Status& status);
  // A `link` without a socket uses up the generation.
  void attach(std::uint32_t generation, Link link);
  // True if it waits for bytes that are overdue soon.
  bool tick(const Ledger::Weather& weather);
  std::optional<Status> report(bool routine);
  void give_up(io::Error error, std::string reason, bool refused = false);
  // Tells the user what has changed, which may close the socket. After a Fate, the socket is on its own.
  void wake_user();

  bool touched = false;  // for the owner

 private:
  friend class LaneSocket;

  io::Transfer read(std::span<char> buffer);
  io::Transfer write(std::span<const char> bytes);
  [[nodiscard]] bool can_splice_into() const;
  [[nodiscard]] bool can_splice_from() const;
  io::Transfer splice_into(int pipe, std::size_t most);
  io::Transfer splice_from(io::Pipe& pipe, std::size_t most);
  void raise(unsigned flags);
  void yield();
  void close(bool reset);

  void on_ready() override;
  void note_received(std::size_t count);
  [[nodiscard]] std::size_t room() const;
  io::Transfer send_appended(std::size_t count);
  [[nodiscard]] bool link_takes_splices() const;
  void start_writing();
  void flush();
  void lose_link(bool silently);
  void drop_link(bool silently);
  void apply_sealing();
  void wake_later();

  Owner& owner_;
  Terms terms_;
  Open open_;
  Ledger ledger_;
  Retention retention_;
  Sealing sealing_;
  Link link_;
  LaneSocket* user_ = nullptr;
  std::optional<Fate> fate_;
  std::uint64_t arrivals_ = 0;   // on earlier links
  std::uint64_t kept_from_ = 0;  // at the last tick
  bool writing_ = false;         // it is known where this link starts
  bool hungry_ = false;
  bool read_to_end_ = false;
  bool wake_ = false;
};

}  // namespace towline::tunnel
