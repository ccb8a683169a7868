#pragma once

#include <chrono>
#include <cstdint>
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
  [[nodiscard]] std::string common_name() const { return name_part(Name::subject, "CN"); }
  [[nodiscard]] std::string organisation() const { return name_part(Name::subject, "O"); }
  [[nodiscard]] std::string issuer() const { return name_part(Name::issuer, "CN"); }
  [[nodiscard]] std::string issuer_organisation() const { return name_part(Name::issuer, "O"); }
  // The ID of the issuer's key that the certificate claims to be signed with. Empty if it has none.
  [[nodiscard]] std::string authority_key_id() const;
  // Whether any certificate in the PEM text `authorities` signed this one directly, with no intermediate.
  [[nodiscard]] bool is_signed_by(const std::string& authorities) const;
  [[nodiscard]] Time not_before() const;
  [[nodiscard]] Time not_after() const;

 private:
  enum class Name : std::uint8_t { subject, issuer };

  [[nodiscard]] std::string name_part(Name of, const char* attribute) const;

  std::shared_ptr<x509_st> x509_;
};

}  // namespace towline::tls
