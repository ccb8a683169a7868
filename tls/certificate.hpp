#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

struct x509_st;

namespace towline::tls {

// What a server's certificate says. All of its text comes from the network.
class Certificate {
 public:
  using Time = std::chrono::sys_seconds;

  explicit Certificate(x509_st* shared);
  bool operator==(const Certificate& other) const;

  // As Go checks it: by the alternative names alone.
  [[nodiscard]] bool covers(const std::string& host) const;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] std::string common_name() const;
  [[nodiscard]] std::string organisation() const;
  [[nodiscard]] std::string issuer() const;
  [[nodiscard]] std::string issuer_organisation() const;
  // Which key of the issuer's has signed it, as it says itself. Empty if it does not say.
  [[nodiscard]] std::string authority_key_id() const;
  // By any of the certificates in a PEM text, directly.
  [[nodiscard]] bool is_signed_by(const std::string& authorities) const;
  [[nodiscard]] Time not_before() const;
  [[nodiscard]] Time not_after() const;

 private:
  std::shared_ptr<x509_st> x509_;
};

}  // namespace towline::tls
