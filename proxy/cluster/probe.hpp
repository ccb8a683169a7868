#pragma once

#include <chrono>
#include <future>
#include <system_error>

#include "proxy/cluster/ports.hpp"
#include "proxy/http/exchange.hpp"

// Asking a port what it is. All of this blocks, and sends no credentials.
namespace towline::cluster {

class Deadline {
 public:
  explicit Deadline(Duration span) : end_(std::chrono::steady_clock::now() + span) {}

  // What is left, but no more than `limit`.
  [[nodiscard]] Duration within(Duration limit) const;

 private:
  std::chrono::steady_clock::time_point end_;
};

// A GET that takes any certificate; with no path, the handshake alone.
http::ExchangeResult ask(const Endpoint& to, const std::string& host, const std::string& path, Duration limit);

// For one request to a server that is known to answer.
constexpr std::chrono::seconds kStepLimit{3};

struct Probe {
  Endpoint to;
  PortRole role = PortRole::other;  // as expected, or else as found
  http::ExchangeResult outcome;     // of the role's health check
};

// `api_prefix` is the path under which a proxy serves the Kubernetes API.
Probe probe(const Endpoint& to, const std::string& host, PortRole expected, const Deadline& deadline,
            const std::string& api_prefix = "");

// Why nothing was heard: "refused", "timed out", and so on.
std::string silence_text(const http::ExchangeResult& outcome);

// Runs `work` beside its caller, or when it is waited for if the system has no thread to give.
template <class Work>
auto run_async(const Work& work) {
  try {
    return std::async(std::launch::async, work);
  } catch (const std::system_error&) {
    return std::async(std::launch::deferred, work);
  }
}

}  // namespace towline::cluster
