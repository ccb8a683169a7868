#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "proxy/target/host.hpp"

namespace towline::target {

class Target;

// One address to dial.
struct Candidate {
  bool operator==(const Candidate&) const = default;

  Target* target = nullptr;
  config::Endpoint endpoint;
};

// One port of one host, with what dials have shown of its health. It logs each change.
class Target {
 public:
  // Nothing is wrong when an `optional` target does not answer.
  Target(io::Loop& loop, Host& host, std::string label, std::uint16_t port, bool optional);

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] Host& host() const { return host_; }
  [[nodiscard]] bool resting(const config::IpAddress& address) const;
  [[nodiscard]] bool awake() const;
  // Its addresses, starting at a different one each time that it leads.
  [[nodiscard]] std::vector<Candidate> candidates(bool leading);

  void note_attempt(const config::IpAddress& address);
  void note_connected(const config::IpAddress& address);
  void note_failure(const config::IpAddress& address, std::string_view reason);
  void note_loop(const config::IpAddress& address);
  // It accepted, and then closed without a byte. Until note_reply(), accepting no longer counts as health.
  void note_hang_up(const config::IpAddress& address);
  void note_reply(const config::IpAddress& address);
  void note_unresolved();

 private:
  enum class State : std::uint8_t { unknown, up, down };

  struct Failure {
    Duration since{0};
    Duration rest_until{0};
    bool hangs_up = false;
    bool loops = false;
  };

  Failure& rest(const config::IpAddress& address);
  void report_down(std::string_view reason);

  io::Loop& loop_;
  Host& host_;
  std::string label_;
  std::uint16_t port_;
  bool optional_;
  State state_ = State::unknown;
  std::size_t turn_ = 0;
  std::map<config::IpAddress, Failure> failures_;
  log::Throttle log_;
};

}  // namespace towline::target
