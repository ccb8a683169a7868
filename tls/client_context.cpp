#include "tls/client_context.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "tls/pem.hpp"

namespace towline::tls {
namespace {

// set_authority() and set_own_certificate() return an error message, or empty on success.
std::string_view set_authority(SSL_CTX* context, const std::string& pem) {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  if (pem.empty()) {
    trust_system_authorities(context);
    return {};
  }
  // As in Go, a trusted certificate need not be a root.
  X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
  const auto authorities = certificates_in(pem);
  for (const auto& authority : authorities) X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
  return authorities.empty() ? "the certificate authority is not a PEM certificate" : "";
}

std::string_view set_own_certificate(SSL_CTX* context, const ClientContext::Options& options) {
  const auto chain = certificates_in(options.certificate);
  if (chain.empty()) return "the client certificate is not a PEM certificate";
  const auto key = private_key_in(options.key);
  if (!key) return "the client key is not an unencrypted PEM key";
  if (SSL_CTX_use_cert_and_key(context, chain.front().get(), key.get(), nullptr, 1) != 1)
    return "the client key does not belong to the client certificate, or is too weak";
  for (std::size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context, chain[i].get());
  return {};
}

}  // namespace

std::expected<ClientContext, std::string> ClientContext::create(const Options& options) {
  ClientContext client;
  client.context_.reset(SSL_CTX_new(TLS_client_method()), SSL_CTX_free);
  auto* context = client.context();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) != 1 ||
      SSL_CTX_set1_groups_list(context, "X25519:P-256:P-384:P-521") != 1) {
    return std::unexpected("OpenSSL cannot be set up");
  }
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
  SSL_CTX_set_read_ahead(context, 1);
  auto fault = options.verify ? set_authority(context, options.authority) : "";
  if (fault.empty() && !(options.certificate + options.key).empty()) fault = set_own_certificate(context, options);
  ERR_clear_error();
  if (!fault.empty()) return std::unexpected(std::string(fault));
  return client;
}

}  // namespace towline::tls
