#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

struct x509_st;

namespace towline::tls {

// The fields of a server's certificate. All of its text comes from the network, so it is untrusted.
class Certificate {
 public:
  using Time = std::chrono::sys_seconds;

  explicit Certificate(x509_st* shared);
  bool operator==(const Certificate& other) const;

  // Whether the certificate is valid for `host`. Like Go, it checks only the subject alternative names.
  [[nodiscard]] bool covers(const std::string& host) const;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] std::string common_name() const;
  [[nodiscard]] std::string organisation() const;
  [[nodiscard]] std::string issuer() const;
  [[nodiscard]] std::string issuer_organisation() const;
  // The ID of the issuer's key that the certificate claims to be signed with. Empty if it has none.
  [[nodiscard]] std::string authority_key_id() const;
  // Whether any certificate in the PEM text `authorities` signed this one directly, with no intermediate.
  [[nodiscard]] bool is_signed_by(const std::string& authorities) const;
  [[nodiscard]] Time not_before() const;
  [[nodiscard]] Time not_after() const;

 private:
  std::shared_ptr<x509_st> x509_;
};

}  // namespace towline::tls
