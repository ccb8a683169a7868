#pragma once

#include <memory>
#include <optional>
#include <string>

#include "proxy/http/message.hpp"
#include "tls/tls_socket.hpp"

namespace towline::http {

struct ClientRequest {
  Endpoint to;
  tls::ClientContext tls;
  std::string server;   // the name or address that the certificate must have
  std::string request;  // with none, the handshake is all, and offers HTTP/2
};

struct ExchangeResult {
  enum class Stage : std::uint8_t { connecting, handshaking, asking, done };

  [[nodiscard]] bool done() const { return stage == Stage::done; }

  Stage stage = Stage::connecting;  // how far it got
  Error error;
  std::string reason;          // for people
  bool heard = false;          // the other side has sent a byte
  bool verify_failed = false;  // its certificate was refused
  std::optional<tls::Certificate> certificate;
  Response response;
};

// One request over a TLS connection of its own. It has no deadline.
class Exchange {
 public:
  // `dialled` is connecting to `call.to`. The observer calls advance().
  Exchange(std::unique_ptr<net::Socket> dialled, ClientRequest call, net::SocketCallbacks& callbacks);

  // True once it is over.
  bool advance();
  void give_up(Error error, std::string_view reason);
  [[nodiscard]] const ExchangeResult& outcome() const { return outcome_; }

  // After a 101: the connection, and what has been read of the next protocol.
  std::unique_ptr<net::Socket> release() { return std::move(socket_); }
  [[nodiscard]] const std::string& unread() const { return unread_; }

 private:
  bool handshake();
  bool ask();

  std::unique_ptr<net::Socket> socket_;
  ClientRequest call_;
  net::SocketCallbacks& callbacks_;
  tls::TlsSocket* tls_ = nullptr;
  net::WriteBuffer request_;
  ResponseReader reader_;
  std::string unread_;
  ExchangeResult outcome_;
};

// It blocks, so on a loop it belongs in a Work.
ExchangeResult fetch(const ClientRequest& call, Duration limit);

}  // namespace towline::http
