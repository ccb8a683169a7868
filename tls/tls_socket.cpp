#include "tls/tls_socket.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>

namespace towline::tls {
namespace {

using net::IoResult;

constexpr std::size_t kHeaders = 256;
// A bulk write that comes with the headers of a WebSocket and of the TLS inside it still leaves in one packet.
constexpr std::size_t kBatch = net::kBulkWrite + kHeaders;

TlsSocket& owner_of(BIO* bio) {
  return *static_cast<TlsSocket*>(BIO_get_data(bio));
}

}  // namespace

BIO_METHOD* TlsSocket::transport() {
  static BIO_METHOD* const method = [] {
    auto* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "towline");
    if (made == nullptr) return made;
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      owner_of(bio).outgoing_.append({bytes, static_cast<std::size_t>(size)});
      return size;
    });
    BIO_meth_set_read(made, [](BIO* bio, char* buffer, int size) {
      const auto result = owner_of(bio).pull({buffer, static_cast<std::size_t>(size)});
      BIO_clear_retry_flags(bio);
      if (result.status == IoResult::blocked) BIO_set_retry_read(bio);
      return result.status == IoResult::moved ? static_cast<int>(result.bytes) : -1;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

TlsSocket::TlsSocket(const ClientContext& client, const std::string& server, std::string_view protocol,
                     std::unique_ptr<net::Socket> inner)
    : TlsSocket(client.context(), Role::client, std::move(inner), {}) {
  if (error()) return;
  const auto offer = std::string(1, static_cast<char>(protocol.size())).append(protocol);
  auto name = server.substr(0, server.find('%'));
  if (name.ends_with('.')) name.pop_back();
  auto* demands = SSL_get0_param(ssl_.get());
  X509_VERIFY_PARAM_set_hostflags(demands, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const bool named = IpAddress::parse(name) ? X509_VERIFY_PARAM_set1_ip_asc(demands, name.c_str()) == 1
                                            : send_server_name(name) &&
                                                  X509_VERIFY_PARAM_set1_host(demands, name.data(), name.size()) == 1;
  if (!named || SSL_set_alpn_protos(ssl_.get(), reinterpret_cast<const unsigned char*>(offer.data()),
                                    static_cast<unsigned>(offer.size())) != 0) {
    fail(Error::protocol());
    input_ = IoResult::failed;
  }
}

TlsSocket::TlsSocket(SSL_CTX* context, Role role, std::unique_ptr<net::Socket> inner, std::string unread)
    : inner_(std::move(inner)), ssl_(SSL_new(context), SSL_free), unread_(std::move(unread)) {
  inner_->set_callbacks(*this);
  reset_on_close(true);
  auto* bio = ssl_ && transport() != nullptr ? BIO_new(transport()) : nullptr;
  if (bio == nullptr) {
    fail(Error::out_of_memory());
    input_ = IoResult::failed;
    return;
  }
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  SSL_set_default_read_buffer_len(ssl_.get(), kBatch + kHeaders);
  (role == Role::client ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
}

bool TlsSocket::send_server_name(std::string host) {
  if (host.ends_with('.')) host.pop_back();
  return IpAddress::parse(host) || (ssl_ && SSL_set_tlsext_host_name(ssl_.get(), host.c_str()) == 1);
}

bool TlsSocket::handshake() {
  if (connected() || input_ != IoResult::moved) return connected();
  ERR_clear_error();
  if (const int result = SSL_do_handshake(ssl_.get()); result == 1) {
    set_connected();
  } else if (explain(result) == IoResult::ended) {
    fail(Error::reset());
  }
  flush();
  return connected();
}

std::optional<Digest> TlsSocket::peer() const {
  return connected() ? fingerprint_of(SSL_get0_peer_certificate(ssl_.get())) : std::nullopt;
}

std::optional<Certificate> TlsSocket::certificate() const {
  auto* shown = connected() ? SSL_get0_peer_certificate(ssl_.get()) : nullptr;
  return shown == nullptr ? std::nullopt : std::optional(Certificate(shown));
}

std::string_view TlsSocket::verify_error() const {
  if (!ssl_ || SSL_get_verify_mode(ssl_.get()) == SSL_VERIFY_NONE) return {};
  const auto result = SSL_get_verify_result(ssl_.get());
  return result == X509_V_OK ? "" : X509_verify_cert_error_string(result);
}

std::string_view TlsSocket::failure_reason() const {
  return reason_ == nullptr ? error().text() : reason_;
}

IoResult TlsSocket::pull(std::span<char> buffer) {
  if (!unread_.empty()) {
    const auto count = unread_.copy(buffer.data(), buffer.size());
    unread_.erase(0, count);
    return {.status = IoResult::moved, .bytes = count};
  }
  const auto result = inner_->read(buffer);
  arrivals_ += result.bytes;
  // Treat an end of stream without TLS's close_notify as a reset, since an attacker may have truncated the stream.
  if (result.status == IoResult::ended) fail(Error::reset());
  if (result.status == IoResult::failed) fail(inner_->error());
  return result;
}

IoResult::Status TlsSocket::explain(int result) {
  const int reason = SSL_get_error(ssl_.get(), result);
  if (reason == SSL_ERROR_WANT_READ) return IoResult::blocked;
  input_ = reason == SSL_ERROR_ZERO_RETURN ? IoResult::ended : IoResult::failed;
  if (input_ == IoResult::failed && !error()) reason_ = ERR_reason_error_string(ERR_peek_error());
  if (input_ == IoResult::failed) fail(Error::protocol());
  ERR_clear_error();
  return input_;
}

IoResult TlsSocket::read(std::span<char> buffer) {
  if (!handshake()) return {.status = error() ? IoResult::failed : IoResult::blocked};
  std::size_t total = 0;
  auto status = input_;
  while (status == IoResult::moved && total < buffer.size()) {
    std::size_t count = 0;
    const int result = SSL_read_ex(ssl_.get(), &buffer[total], buffer.size() - total, &count);
    total += count;
    if (result != 1) status = explain(result);
  }
  return {.status = total > 0 ? IoResult::moved : status, .bytes = total};
}

IoResult TlsSocket::write(std::span<const char> bytes) {
  if (!handshake() || !flush() || error()) return {.status = error() ? IoResult::failed : IoResult::blocked};
  bytes = bytes.first(std::min(bytes.size(), kBatch));
  outgoing_.reserve(bytes.size() + kHeaders);
  std::size_t count = 0;
  if (const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count); result != 1) {
    explain(result);
    fail(Error::protocol());
  }
  flush();
  if (error()) return {.status = IoResult::failed};
  return {.status = IoResult::moved, .bytes = count};
}

void TlsSocket::shutdown_write() {
  if (std::exchange(ending_, true) || !connected() || error()) return;
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
  flush();
}

// Writes buffered records to the inner socket. Returns false while that socket is full.
bool TlsSocket::flush() {
  const bool waiting = outgoing_.size() > 0;
  if (!outgoing_.flush(*inner_)) return false;
  if (waiting) fail(inner_->error());
  if (ending_) inner_->shutdown_write();
  return true;
}

void TlsSocket::on_ready() {
  flush();
  fail(inner_->error());
  notify();
}

}  // namespace towline::tls
