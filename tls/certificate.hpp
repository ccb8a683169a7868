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

  // As Go checks it: by the alternative names alone.
  [[nodiscard]] bool covers(const std::string& host) const;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] std::string common_name() const;
  [[nodiscard]] std::string organisation() const;
  [[nodiscard]] std::string issuer() const;
  [[nodiscard]] Time not_before() const;
  [[nodiscard]] Time not_after() const;

 private:
  std::shared_ptr<x509_st> x509_;
};

}  // namespace towline::tls
