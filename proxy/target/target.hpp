#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/event/throttle.hpp"
#include "proxy/target/provider.hpp"

namespace towline::target {

class Target;

// One place to dial.
struct Candidate {
  bool operator==(const Candidate&) const = default;
  [[nodiscard]] std::string text() const;

  Target* target = nullptr;
  Destination destination;
};

// One port of one source, with what dials and checks have shown of its health. It logs each change.
class Target {
 public:
  enum class State : std::uint8_t { unknown, up, down };

  struct Options {
    std::string label;
    std::uint16_t port = 0;
    bool optional = false;        // nothing is wrong if it never answers
    bool proxy_protocol = false;  // it expects a PROXY header
  };

  Target(event::Loop& loop, std::shared_ptr<Provider> provider, Options options);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool unused() const { return optional_ && !in_use_; }
  // Empty once every place has come back.
  [[nodiscard]] const std::string& last_error() const { return last_error_; }
  // Each place that fails its check while others pass, and why.
  [[nodiscard]] std::vector<std::string> partial_faults() const;
  // It can be dialled, and no dial or check has said anything lately.
  [[nodiscard]] bool stale() const;
  // For a connection of towline's own.
  [[nodiscard]] ClientInfo probe_client() const {
    return {.peer = {}, .dialled = {}, .proxy_protocol = proxy_protocol_};
  }
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] Provider& provider() const { return *provider_; }
  [[nodiscard]] bool ejected(const Destination& destination) const;
  [[nodiscard]] bool has_available() const;
  // Its places, starting at a different one each time that it leads.
  [[nodiscard]] std::vector<Candidate> candidates(bool leading);

  void record_attempt(const Destination& destination);
  void record_connected(const Destination& destination);
  void record_failure(const Destination& destination, std::string_view reason);
  void record_loop(const Destination& destination);
  // It accepted, and then closed without a byte. Until record_reply(), accepting no longer counts as health.
  void record_hang_up(const Destination& destination, std::string_view reason);
  void record_reply(const Destination& destination);
  void record_unresolved();
  // A connection of towline's own, which has sent nothing, was accepted.
  void record_accepted(const Destination& destination);
  // An empty `fault` is a pass. Until then the place rests, whatever dials show. Returns its failures in a row.
  unsigned record_checked(const Destination& destination, std::string_view fault, bool replied);

 private:
  struct Failure {
    Duration since{0};
    Duration ejected_until{0};
    Duration hung_up_at{0};
    bool hangs_up = false;
    bool loops = false;
  };

  struct FailedCheck {
    unsigned count = 0;
    std::string fault;
  };

  Failure& eject(const Destination& destination);
  void report_down(std::string_view reason);

  event::Loop& loop_;
  std::shared_ptr<Provider> provider_;
  std::string label_;
  std::uint16_t port_;
  bool optional_;
  bool proxy_protocol_;
  State state_ = State::unknown;
  bool in_use_ = false;
  std::string reason_;  // why it was last down
  std::string last_error_;
  Duration heard_at_{0};
  std::map<Destination, FailedCheck> failed_checks_;
  std::size_t rotation_ = 0;
  std::map<Destination, Failure> failures_;
  log::Throttle log_;
};

}  // namespace towline::target
