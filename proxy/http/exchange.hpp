#pragma once

#include <memory>
#include <optional>
#include <string>

#include "proxy/http/message.hpp"
#include "tls/tls_socket.hpp"

namespace towline::http {

struct Call {
  config::Endpoint to;
  tls::Client tls;
  std::string server;   // the name or address that the certificate must have
  std::string request;  // with none, the handshake is all, and offers HTTP/2
};

struct Outcome {
  enum class Stage : std::uint8_t { connecting, shaking_hands, asking, done };

  [[nodiscard]] bool done() const { return stage == Stage::done; }

  Stage stage = Stage::connecting;  // how far it got
  io::Error error;
  std::string reason;       // for people
  bool heard = false;       // the other side has sent a byte
  bool distrusted = false;  // its certificate was refused
  std::optional<tls::Certificate> certificate;
  Response response;
};

// One request over a TLS connection of its own. It has no deadline.
class Exchange {
 public:
  // `dialled` is connecting to `call.to`. The observer calls advance().
  Exchange(std::unique_ptr<io::Socket> dialled, Call call, io::Observer& observer);

  // True once it is over.
  bool advance();
  void give_up(io::Error error, std::string_view reason);
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }

  // After a 101: the connection, and what has been read of the next protocol.
  std::unique_ptr<io::Socket> release() { return std::move(socket_); }
  [[nodiscard]] const std::string& unread() const { return unread_; }

 private:
  bool shake_hands();
  bool ask();

  std::unique_ptr<io::Socket> socket_;
  Call call_;
  io::Observer& observer_;
  tls::TlsSocket* tls_ = nullptr;
  io::Outbox request_;
  ResponseReader reader_;
  std::string unread_;
  Outcome outcome_;
};

// It blocks, so on a loop it belongs in a Job.
Outcome fetch(const Call& call, Duration limit);

}  // namespace towline::http
