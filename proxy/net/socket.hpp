#pragma once

#include <cstddef>
#include <cstdint>
#include <expected>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "proxy/base/error.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/event/loop.hpp"

namespace towline::net {

// The size of a bulk write. With TLS's headers too, it fits the largest packet that the system builds; 64 KiB would
// be followed by a second packet of a few bytes.
constexpr std::size_t kBulkWrite = std::size_t{63} * 1024;

class FastPath;
class Movable;
class RemoteConnect;

struct IoResult {
  enum Status : std::uint8_t { moved, blocked, ended, failed };

  Status status = blocked;
  std::size_t bytes = 0;  // not zero exactly when the status is `moved`
  bool copied = false;    // the bytes were copied, although a splice was asked for
};

class SocketCallbacks {
 public:
  // The socket's state may have changed, so retry whatever was blocked. The callback may destroy the socket.
  virtual void on_ready() = 0;

 protected:
  ~SocketCallbacks() = default;
};

// A TCP connection, or a stream that behaves like one. It never blocks. After an operation has returned `blocked`,
// on_ready() is called when it is worth another try. Destroying the socket closes it.
class Socket {
 public:
  // Who tries again. Windows repeats even a SYN that was refused, and so takes 2 s to report a closed port.
  enum class Retries : std::uint8_t { by_system, by_caller };

  // Starts to dial. on_ready() is called once connected() or error() holds.
  static std::expected<std::unique_ptr<Socket>, Error> connect(event::Loop& loop, const Endpoint& to,
                                                               Retries retries = Retries::by_system);

  Socket() = default;
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  virtual ~Socket() = default;

  void set_callbacks(SocketCallbacks& callbacks) { callbacks_ = &callbacks; }
  void clear_callbacks() { callbacks_ = nullptr; }

  // Stays true after a failure, since bytes that came before it can still be read.
  [[nodiscard]] bool connected() const { return connected_; }
  // The first failure. It is stored because the system reports it only once, to whichever call comes first.
  [[nodiscard]] Error error() const { return error_; }

  // Returns every byte that arrived before a failure, and `ended` only for a real FIN.
  virtual IoResult read(std::span<char> buffer) = 0;
  // After `blocked`, the next call must offer the same bytes.
  virtual IoResult write(std::span<const char> bytes) = 0;
  // Sends a FIN after the bytes written so far. Repeating it does nothing.
  virtual void shutdown_write() = 0;
  // Bytes written that the peer has not acknowledged, and that a reset could therefore destroy.
  [[nodiscard]] virtual std::size_t unsent() const = 0;
  // A counter that grows whenever data arrives, even too little for read() to return yet. Always zero on a socket where
  // read() returns every byte as it arrives.
  [[nodiscard]] virtual std::uint64_t arrivals() const { return 0; }
  // Makes write() block while about this many bytes wait to be sent, where the system can. Later bytes then do not wait
  // behind a full send buffer.
  virtual void limit_unsent(std::size_t /*bytes*/) {}
  // Makes room for this many bytes in flight to this end at once, where the system would only grow that room by
  // degrees.
  virtual void reserve_receive_window(std::size_t /*bytes*/) {}
  // Whether the system always reports unacknowledged bytes. If not, unsent() may be a guess.
  static bool knows_unsent();
  // Calls on_ready() in the next iteration, so that a busy stream can let others go first.
  virtual void yield() = 0;
  // Why it failed, for people to read.
  [[nodiscard]] virtual std::string_view failure_reason() const { return error_.text(); }

  // Optional interfaces. Each is null if the socket lacks it, and stays the same for the socket's life.
  virtual FastPath* fast_path() { return nullptr; }
  virtual Movable* movable() { return nullptr; }
  virtual RemoteConnect* remote_connect() { return nullptr; }

  // Sets whether closing, or the death of this process, sends a reset. It starts on for a dialled socket, and off for
  // an accepted one until the first write.
  void reset_on_close(bool on) {
    if (std::exchange(resets_, on) != on) apply_linger(on);
  }

 protected:
  [[nodiscard]] bool resets() const { return resets_; }
  void record_resets(bool on) { resets_ = on; }
  void set_connected() { connected_ = true; }
  void fail(Error error) {
    if (!error_) error_ = error;
  }
  void notify() {
    if (callbacks_ != nullptr) callbacks_->on_ready();
  }

 private:
  virtual void apply_linger(bool reset) = 0;

  SocketCallbacks* callbacks_ = nullptr;
  Error error_;
  bool connected_ = false;
  bool resets_ = false;
};

}  // namespace towline::net
