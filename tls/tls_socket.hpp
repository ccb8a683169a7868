#pragma once

#include <memory>
#include <optional>
#include <string>

#include "proxy/net/write_buffer.hpp"
#include "tls/certificate.hpp"
#include "tls/client_context.hpp"
#include "tls/identity.hpp"

struct bio_method_st;
struct ssl_st;

namespace towline::tls {

// TLS over another socket. It is connected() once the handshake is done, which reads and writes also drive.
class TlsSocket final : public net::Socket, net::SocketCallbacks {
 public:
  enum class Role : std::uint8_t { client, server };

  // For a tunnel connection. `unread` holds bytes already read from `inner`. The caller must check peer() before it
  // trusts what it reads or writes anything secret.
  TlsSocket(const Identity& identity, Role role, std::unique_ptr<net::Socket> inner, std::string unread = {})
      : TlsSocket(identity.context(), role, std::move(inner), std::move(unread)) {}
  // `server` is the name or address that the certificate must have. `protocol` is offered through ALPN.
  TlsSocket(const ClientContext& client, const std::string& server, std::string_view protocol,
            std::unique_ptr<net::Socket> inner);

  // Puts `host` in the hello, unless it is an IP address (RFC 6066). False if OpenSSL refuses it.
  bool send_server_name(std::string host);
  // Advances the handshake. Returns true once it is done; false while it is under way, or after it has failed.
  bool handshake();
  [[nodiscard]] std::optional<Digest> peer() const;
  [[nodiscard]] std::optional<Certificate> certificate() const;
  // Why the server's certificate was refused; empty if it was not.
  [[nodiscard]] std::string_view verify_error() const;
  // The reason for a failure, including OpenSSL's if it gave one.
  [[nodiscard]] std::string_view failure_reason() const override;

  net::IoResult read(std::span<char> buffer) override;
  net::IoResult write(std::span<const char> bytes) override;
  void shutdown_write() override;
  [[nodiscard]] std::size_t unsent() const override { return outgoing_.size() + inner_->unsent(); }
  [[nodiscard]] std::uint64_t arrivals() const override { return arrivals_; }
  void limit_unsent(std::size_t bytes) override { inner_->limit_unsent(bytes); }
  void reserve_receive_window(std::size_t bytes) override { inner_->reserve_receive_window(bytes); }
  void yield() override { inner_->yield(); }
  net::Movable* movable() override { return inner_->movable(); }

 private:
  TlsSocket(ssl_ctx_st* context, Role role, std::unique_ptr<net::Socket> inner, std::string unread);
  static bio_method_st* transport();
  void on_ready() override;
  void apply_linger(bool reset) override { inner_->reset_on_close(reset); }
  net::IoResult pull(std::span<char> buffer);
  net::IoResult::Status explain(int result);
  bool flush();

  std::unique_ptr<net::Socket> inner_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string unread_;
  net::WriteBuffer outgoing_;  // TLS records, buffered so that several go out in one write
  const char* reason_ = nullptr;
  std::uint64_t arrivals_ = 0;
  net::IoResult::Status input_ = net::IoResult::moved;  // becomes `ended` or `failed` when input is over
  bool ending_ = false;
};

}  // namespace towline::tls
