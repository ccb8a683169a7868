#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <variant>

#include "proxy/net/movable.hpp"
#include "proxy/net/socket.hpp"
#include "proxy/tunnel/protocol/encryption_choice.hpp"
#include "proxy/tunnel/protocol/receive_buffer.hpp"
#include "proxy/tunnel/protocol/stream_activity.hpp"
#include "proxy/tunnel/protocol/stream_buffer.hpp"
#include "proxy/tunnel/protocol/stream_state.hpp"
#include "proxy/tunnel/protocol/window.hpp"

namespace towline::tunnel {

class StreamLoan;
class TunnelSocket;

// A data link.
struct Link {
  LinkId id = 0;
  bool encrypted = false;
  std::unique_ptr<net::Socket> socket;
};

// One end of one stream. It moves payload between its user (the code that holds its TunnelSocket) and its current link,
// as its StreamState allows. It outlives the TunnelSocket until the peer has closed too.
class TunnelStream final : net::SocketCallbacks {
 public:
  class Callbacks {
   public:
    // The stream has a Status to send or work to do. The owner must handle it later, never from within this call.
    virtual void mark_pending(TunnelStream& stream) = 0;
    [[nodiscard]] virtual Window::Time time() const = 0;
    // Gives the stream up for as long as a worker has its user. Meanwhile the loan stands in for these callbacks.
    virtual std::unique_ptr<StreamLoan> lend(TunnelStream& stream, net::Stay& stay) = 0;

   protected:
    ~Callbacks() = default;
  };

  struct Options {
    // True at the end whose user writes the client's bytes. At the other end the user reads them and dials the target.
    bool faces_client = false;
    // This end chooses the stream's links, and numbers their generations.
    bool assigns_links = false;
    std::size_t largest_window = 0;
    std::uint64_t acknowledge_every = 0;
  };

  // Why the stream was aborted.
  struct AbortReason {
    Error error;
    std::string reason;
    bool refused = false;
  };

  TunnelStream(Callbacks& owner, PayloadPool& pool, const Options& options, const Open& open);
  TunnelStream(const TunnelStream&) = delete;
  TunnelStream& operator=(const TunnelStream&) = delete;
  ~TunnelStream();

  // Creates the socket for the stream's user. Call it at most once.
  std::unique_ptr<net::Socket> make_socket();

  [[nodiscard]] const Open& open() const { return open_; }
  [[nodiscard]] StreamState& state() { return state_; }
  [[nodiscard]] const std::optional<AbortReason>& abort_reason() const { return abort_reason_; }
  [[nodiscard]] StreamActivity& activity() { return activity_; }
  // Whether a link of its own must be encrypted. Nullopt until the choice is made.
  [[nodiscard]] std::optional<bool> needs_encryption() const;
  // Roughly how much memory a reset would free.
  [[nodiscard]] std::size_t memory_held() const;
  // Whether the client can be retried elsewhere, because at most a TLS hello can have been sent on a link.
  [[nodiscard]] bool can_start_over() const;

  // Applies the peer's Status. If that is invalid, aborts the stream and returns false.
  bool on_status(const Status& status);
  // Takes a Data frame's bytes. If they break the protocol, aborts the stream and returns what is wrong with them.
  std::string_view on_data(const Data& data);
  [[nodiscard]] bool has_data() const;
  // The next Data frame, which is valid until the stream next changes. has_data() must hold.
  Data take_data();
  // Replaces the stream's link. A `link` without a socket still starts the generation, but counts as lost at once.
  void attach(std::uint32_t generation, Link link);
  void attach_shared(std::uint32_t generation);
  // Frames that were sent on the previous control link may have been lost.
  void on_login();
  void on_control_link_lost();
  // Runs the stream's timeouts. Returns true if its link is stalled, so that the next tick should come soon.
  bool tick(const Window::Time& time, bool online);
  std::optional<Status> report(bool routine);
  // Sizes the room for Data frames anew, by the reader's rate and the memory that is left.
  void update_receive_window();
  void abort(Error error, std::string reason, bool refused = false);
  void abort_for_memory() { abort(Error::out_of_memory(), "there was no memory for its bytes"); }
  // Notifies the user of changes; the user may close its socket in response. After an abort, this also detaches the
  // socket from the stream.
  void wake_user();

  // Set by the owner while the stream is in its queue of that name.
  struct {
    bool pending = false;
    bool sending = false;
    bool watched = false;
    bool missed_tick = false;  // it is back from a worker, and waits for run_pending() to make up for that
  } queued;

 private:
  friend class StreamLoan;
  friend class TunnelSocket;
  template <class>
  friend struct upgrade::Conversion;

  static constexpr const char* kNoResume = "its link failed, and resume is off";

  // What carries the stream's bytes. It is `writing` once the offset at which to write on that link is known.
  struct Unlinked {};
  struct Shared {
    bool writing = false;
  };
  struct Own {
    std::unique_ptr<net::Socket> socket;
    bool encrypted = false;
    bool writing = false;
  };

  [[nodiscard]] bool shared() const { return std::holds_alternative<Shared>(link_); }
  // Null unless it has a link of its own.
  [[nodiscard]] net::Socket* link_socket() const;
  [[nodiscard]] bool link_encrypted() const;
  [[nodiscard]] bool writing() const;
  [[nodiscard]] bool steady() const;
  [[nodiscard]] Window::Time time() const;
  void mark_pending();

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
  void record_read(std::size_t count);
  void report_if_urgent();
  [[nodiscard]] std::size_t largest_receive_window() const { return std::max(options_.largest_window, kStartWindow); }
  void update_send_window();
  std::size_t window_left();
  std::size_t room();
  // A full data link soon has room again, while a stream may wait long for its turn on the shared one.
  std::size_t writable() { return link_socket() != nullptr ? window_left() : room(); }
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
  StreamBuffer replay_;
  ReceiveBuffer unread_;
  Window send_window_;     // follows what the peer acknowledges
  Window receive_window_;  // follows what the user reads from the shared link
  StreamActivity activity_;
  EncryptionChoice encryption_;
  std::variant<Unlinked, Shared, Own> link_;
  StreamLoan* loan_ = nullptr;  // set while a worker has the stream
  TunnelSocket* user_ = nullptr;
  std::shared_ptr<void> permit_;
  std::optional<AbortReason> abort_reason_;
  std::uint64_t arrivals_ = 0;   // arrivals counted on earlier links
  std::uint64_t kept_from_ = 0;  // replay_.begin() at the last tick
  bool read_blocked_ = false;
  bool read_to_end_ = false;
  bool wake_ = false;
};

}  // namespace towline::tunnel
