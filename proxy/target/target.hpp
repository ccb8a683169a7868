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
  Place place;
};

// One port of one source, with what dials and checks have shown of its health. It logs each change.
class Target {
 public:
  enum class State : std::uint8_t { unknown, up, down };

  struct Setting {
    std::string label;
    std::uint16_t port = 0;
    bool optional = false;   // nothing is wrong if it never answers
    bool announced = false;  // it expects a PROXY header
  };

  Target(io::Loop& loop, std::shared_ptr<Source> source, Setting setting);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool unused() const { return optional_ && !in_use_; }
  // Empty once every place has come back.
  [[nodiscard]] const std::string& last_error() const { return last_error_; }
  // Each place that fails its check while others pass, and why.
  [[nodiscard]] std::vector<std::string> partial_faults() const;
  // It can be dialled, and no dial or check has said anything lately.
  [[nodiscard]] bool stale() const;
  // For a connection of towline's own.
  [[nodiscard]] Caller own_call() const { return {.peer = {}, .dialled = {}, .announced = announced_}; }
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] Source& source() const { return *source_; }
  [[nodiscard]] bool resting(const Place& place) const;
  [[nodiscard]] bool awake() const;
  // Its places, starting at a different one each time that it leads.
  [[nodiscard]] std::vector<Candidate> candidates(bool leading);

  void note_attempt(const Place& place);
  void note_connected(const Place& place);
  void note_failure(const Place& place, std::string_view reason);
  void note_loop(const Place& place);
  // It accepted, and then closed without a byte. Until note_reply(), accepting no longer counts as health.
  void note_hang_up(const Place& place, std::string_view reason);
  void note_reply(const Place& place);
  void note_unresolved();
  // A connection of towline's own, which has sent nothing, was accepted.
  void note_accepted(const Place& place);
  // An empty `fault` is a pass. Until then the place rests, whatever dials show. Returns its failures in a row.
  unsigned note_checked(const Place& place, std::string_view fault, bool replied);

 private:
  struct Failure {
    Duration since{0};
    Duration rest_until{0};
    Duration hung_up_at{0};
    bool hangs_up = false;
    bool loops = false;
  };

  struct FailedCheck {
    unsigned count = 0;
    std::string fault;
  };

  Failure& rest(const Place& place);
  void report_down(std::string_view reason);

  io::Loop& loop_;
  std::shared_ptr<Source> source_;
  std::string label_;
  std::uint16_t port_;
  bool optional_;
  bool announced_;
  State state_ = State::unknown;
  bool in_use_ = false;
  std::string reason_;  // why it was last down
  std::string last_error_;
  Duration heard_at_{0};
  std::map<Place, FailedCheck> failed_checks_;
  std::size_t turn_ = 0;
  std::map<Place, Failure> failures_;
  log::Throttle log_;
};

}  // namespace towline::target
