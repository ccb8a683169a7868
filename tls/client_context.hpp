#pragma once

#include <expected>
#include <memory>
#include <string>

struct ssl_ctx_st;
struct x509_store_st;

namespace towline::tls {

// The settings for dialling an ordinary TLS server. Copies share them, and any thread may use them.
class ClientContext {
 public:
  // All in PEM.
  struct Options {
    bool operator==(const Options&) const = default;

    bool verify = true;
    std::string authority;  // empty: the system's
    std::string certificate;
    std::string key;
  };

  static std::expected<ClientContext, std::string> create(const Options& options);

  [[nodiscard]] ssl_ctx_st* context() const { return context_.get(); }

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

// For the above.
void trust_system_authorities(x509_store_st* store);

}  // namespace towline::tls
