#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proxy/io/throttle.hpp"
#include "proxy/target/source.hpp"

namespace towline::target {

class Target;

// One place to dial.
struct Candidate {
  bool operator==(const Candidate&) const = default;
  [[nodiscard]] std::string text() const;

  Target* target = nullptr;
  Place place;
};

// One port of one source, with what dials have shown of its health. It logs each change.
class Target {
 public:
  // Nothing is wrong when an `optional` target does not answer.
  Target(io::Loop& loop, Source& source, std::string label, std::uint16_t port, bool optional);

  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] Source& source() const { return source_; }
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

 private:
  enum class State : std::uint8_t { unknown, up, down };

  struct Failure {
    Duration since{0};
    Duration rest_until{0};
    bool hangs_up = false;
    bool loops = false;
  };

  Failure& rest(const Place& place);
  void report_down(std::string_view reason);

  io::Loop& loop_;
  Source& source_;
  std::string label_;
  std::uint16_t port_;
  bool optional_;
  State state_ = State::unknown;
  bool ever_up_ = false;
  std::string reason_;  // why it was last down
  std::size_t turn_ = 0;
  std::map<Place, Failure> failures_;
  log::Throttle log_;
};

}  // namespace towline::target
