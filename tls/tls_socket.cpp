#include "tls/tls_socket.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>

namespace towline::tls {
namespace {

using io::Transfer;

constexpr std::size_t kBatch = std::size_t{64} * 1024;
constexpr std::size_t kBatchWithHeaders = kBatch + 256;

TlsSocket& owner_of(BIO* bio) {
  return *static_cast<TlsSocket*>(BIO_get_data(bio));
}

}  // namespace

void TlsSocket::Free::operator()(SSL* ssl) const {
  SSL_free(ssl);
}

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
      if (result.status == Transfer::blocked) BIO_set_retry_read(bio);
      return result.status == Transfer::moved ? static_cast<int>(result.bytes) : -1;
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return made;
  }();
  return method;
}

TlsSocket::TlsSocket(const Identity& identity, Role role, std::unique_ptr<io::Socket> inner, std::string unread)
    : TlsSocket(identity.context(), role, std::move(inner), std::move(unread)) {}

TlsSocket::TlsSocket(const Client& client, const std::string& server, std::string_view protocol,
                     std::unique_ptr<io::Socket> inner)
    : TlsSocket(client.context(), Role::client, std::move(inner), {}) {
  if (error()) return;
  const auto offer = std::string(1, static_cast<char>(protocol.size())).append(protocol);
  auto name = server.substr(0, server.find('%'));
  if (name.ends_with('.')) name.pop_back();
  auto* demands = SSL_get0_param(ssl_.get());
  X509_VERIFY_PARAM_set_hostflags(demands, X509_CHECK_FLAG_NEVER_CHECK_SUBJECT | X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
  const bool named = config::IpAddress::parse(name)
                         ? X509_VERIFY_PARAM_set1_ip_asc(demands, name.c_str()) == 1
                         : SSL_set_tlsext_host_name(ssl_.get(), name.c_str()) == 1 &&
                               X509_VERIFY_PARAM_set1_host(demands, name.data(), name.size()) == 1;
  if (!named || SSL_set_alpn_protos(ssl_.get(), reinterpret_cast<const unsigned char*>(offer.data()),
                                    static_cast<unsigned>(offer.size())) != 0) {
    fail(io::Error::protocol());
    input_ = Transfer::failed;
  }
}

TlsSocket::TlsSocket(SSL_CTX* context, Role role, std::unique_ptr<io::Socket> inner, std::string unread)
    : inner_(std::move(inner)), ssl_(SSL_new(context)), unread_(std::move(unread)) {
  inner_->observe(*this);
  reset_on_close(true);
  auto* bio = ssl_ && transport() != nullptr ? BIO_new(transport()) : nullptr;
  if (bio == nullptr) {
    fail(io::Error::out_of_memory());
    input_ = Transfer::failed;
    return;
  }
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(ssl_.get(), bio, bio);
  SSL_set_default_read_buffer_len(ssl_.get(), kBatchWithHeaders);
  (role == Role::client ? SSL_set_connect_state : SSL_set_accept_state)(ssl_.get());
}

bool TlsSocket::shake_hands() {
  if (connected() || input_ != Transfer::moved) return connected();
  ERR_clear_error();
  if (const int result = SSL_do_handshake(ssl_.get()); result == 1) {
    set_connected();
  } else if (explain(result) == Transfer::ended) {
    fail(io::Error::reset());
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

std::string_view TlsSocket::distrust() const {
  if (!ssl_ || SSL_get_verify_mode(ssl_.get()) == SSL_VERIFY_NONE) return {};
  const auto result = SSL_get_verify_result(ssl_.get());
  return result == X509_V_OK ? "" : X509_verify_cert_error_string(result);
}

std::string_view TlsSocket::refusal() const {
  return reason_ == nullptr ? error().text() : reason_;
}

Transfer TlsSocket::pull(std::span<char> buffer) {
  if (!unread_.empty()) {
    const auto count = unread_.copy(buffer.data(), buffer.size());
    unread_.erase(0, count);
    return {.status = Transfer::moved, .bytes = count};
  }
  const auto result = inner_->read(buffer);
  arrivals_ += result.bytes;
  // Without TLS's own closing alert, an end may be an attacker's.
  if (result.status == Transfer::ended) fail(io::Error::reset());
  if (result.status == Transfer::failed) fail(inner_->error());
  return result;
}

Transfer::Status TlsSocket::explain(int result) {
  const int reason = SSL_get_error(ssl_.get(), result);
  if (reason == SSL_ERROR_WANT_READ) return Transfer::blocked;
  input_ = reason == SSL_ERROR_ZERO_RETURN ? Transfer::ended : Transfer::failed;
  if (input_ == Transfer::failed && !error()) reason_ = ERR_reason_error_string(ERR_peek_error());
  if (input_ == Transfer::failed) fail(io::Error::protocol());
  ERR_clear_error();
  return input_;
}

Transfer TlsSocket::read(std::span<char> buffer) {
  if (!shake_hands()) return {.status = error() ? Transfer::failed : Transfer::blocked};
  std::size_t total = 0;
  auto status = input_;
  while (status == Transfer::moved && total < buffer.size()) {
    std::size_t count = 0;
    const int result = SSL_read_ex(ssl_.get(), &buffer[total], buffer.size() - total, &count);
    total += count;
    if (result != 1) status = explain(result);
  }
  return {.status = total > 0 ? Transfer::moved : status, .bytes = total};
}

Transfer TlsSocket::write(std::span<const char> bytes) {
  if (!shake_hands() || !flush() || error()) return {.status = error() ? Transfer::failed : Transfer::blocked};
  bytes = bytes.first(std::min(bytes.size(), kBatch));
  outgoing_.reserve(bytes.size() + kBatchWithHeaders - kBatch);
  std::size_t count = 0;
  if (const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count); result != 1) {
    explain(result);
    fail(io::Error::protocol());
  }
  flush();
  if (error()) return {.status = Transfer::failed};
  return {.status = Transfer::moved, .bytes = count};
}

void TlsSocket::end_writing() {
  if (std::exchange(ending_, true) || !connected() || error()) return;
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
  flush();
}

// False while the inner socket is full.
bool TlsSocket::flush() {
  const bool waiting = outgoing_.size() > 0;
  if (!outgoing_.flush(*inner_)) return false;
  if (waiting) fail(inner_->error());
  if (ending_) inner_->end_writing();
  return true;
}

void TlsSocket::on_ready() {
  flush();
  fail(inner_->error());
  notify();
}

}  // namespace towline::tls
