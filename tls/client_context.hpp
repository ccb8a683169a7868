#pragma once

#include <expected>
#include <memory>
#include <string>

struct ssl_ctx_st;

namespace towline::tls {

// The settings for dialling an ordinary TLS server. Copies share them, and any thread may use them.
class ClientContext {
 public:
  // The certificates and the key are PEM text.
  struct Options {
    bool operator==(const Options&) const = default;

    bool verify = true;
    std::string authority;  // empty to trust the system's authorities
    std::string certificate;
    std::string key;
  };

  static std::expected<ClientContext, std::string> create(const Options& options);

  [[nodiscard]] ssl_ctx_st* context() const { return context_.get(); }

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

// Makes `context` trust the operating system's certificate authorities. Used by ClientContext; implemented per
// platform.
void trust_system_authorities(ssl_ctx_st* context);

}  // namespace towline::tls
