#pragma once

#include <memory>
#include <string>

#include "proxy/net/socket.hpp"
#include "proxy/tunnel/protocol/encryption_choice.hpp"
#include "proxy/tunnel/protocol/replay_buffer.hpp"
#include "proxy/tunnel/protocol/stream_state.hpp"

namespace towline::tunnel {

class TunnelSocket;

struct Link {
  LinkId id = 0;
  bool encrypted = false;
  std::unique_ptr<net::Socket> socket;
};

// One end of one stream. It moves the payload between its user and whichever link it has, as its StreamState allows. It
// outlives its user's socket until the other end wants no more.
class TunnelStream final : net::SocketCallbacks {
 public:
  class Callbacks {
   public:
    // It has something to say or to be done. The owner calls back later, never from within this.
    virtual void mark_pending(TunnelStream& stream) = 0;

   protected:
    ~Callbacks() = default;
  };

  struct Options {
    // Its user relays the client, so it writes the client's bytes. Otherwise it reads them, and its user dials.
    bool faces_client = false;
    // This end chooses the stream's links, and numbers their generations.
    bool assigns_links = false;
    std::size_t window = 0;
    std::uint64_t acknowledge_every = 0;
  };

  // Why it has been given up.
  struct AbortReason {
    Error error;
    std::string reason;
    bool refused = false;
  };

  TunnelStream(Callbacks& owner, ReplayPool& pool, const Options& options, const Open& open);
  TunnelStream(const TunnelStream&) = delete;
  TunnelStream& operator=(const TunnelStream&) = delete;
  ~TunnelStream();

  // Once only.
  std::unique_ptr<net::Socket> make_socket();

  [[nodiscard]] const Open& open() const { return open_; }
  [[nodiscard]] StreamState& state() { return state_; }
  [[nodiscard]] const std::optional<AbortReason>& abort_reason() const { return abort_reason_; }
  // Whether it needs a link now, and then whether a sealed one.
  [[nodiscard]] std::optional<bool> wanted_link() const;
  // Whether nothing but a TLS hello can have left, so that the stream may start again elsewhere.
  [[nodiscard]] bool can_start_over() const;

  // False if it is impossible; the stream is then given up.
  bool on_status(const Status& status);
  // A `link` without a socket uses up the generation.
  void attach(std::uint32_t generation, Link link);
  // True if it waits for bytes that are overdue soon.
  bool tick(const StreamState::PathState& path);
  std::optional<Status> report(bool routine);
  void abort(Error error, std::string reason, bool refused = false);
  // Tells the user what has changed, which may close the socket. After a AbortReason, the socket is on its own.
  void wake_user();

  bool pending = false;  // for the owner

 private:
  friend class TunnelSocket;

  net::IoResult read(std::span<char> buffer);
  net::IoResult write(std::span<const char> bytes);
  [[nodiscard]] bool can_splice_into() const;
  [[nodiscard]] bool can_splice_from() const;
  net::IoResult splice_into(int pipe, std::size_t limit);
  net::IoResult splice_from(net::Pipe& pipe, std::size_t limit);
  void raise(unsigned flags);
  void yield();
  void close(bool reset);

  void on_ready() override;
  void record_received(std::size_t count);
  [[nodiscard]] std::size_t room() const;
  net::IoResult send_appended(std::size_t count);
  [[nodiscard]] net::FastPath* link_fast_path() const;
  [[nodiscard]] bool link_takes_splices() const;
  void start_writing();
  void flush();
  void lose_link(bool silently);
  void drop_link(bool silently);
  void apply_encryption();
  void wake_later();

  Callbacks& owner_;
  Options options_;
  Open open_;
  StreamState state_;
  ReplayBuffer replay_;
  EncryptionChoice encryption_;
  Link link_;
  TunnelSocket* user_ = nullptr;
  std::optional<AbortReason> abort_reason_;
  std::uint64_t arrivals_ = 0;   // on earlier links
  std::uint64_t kept_from_ = 0;  // at the last tick
  bool writing_ = false;         // it is known where this link starts
  bool read_blocked_ = false;
  bool read_to_end_ = false;
  bool wake_ = false;
};

}  // namespace towline::tunnel
