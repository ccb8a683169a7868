#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proxy/base/conversion.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/target/provider.hpp"

namespace towline::target {

class Target;

// One destination of one target.
struct Candidate {
  bool operator==(const Candidate&) const = default;
  [[nodiscard]] std::string text() const;

  Target* target = nullptr;
  Destination destination;
};

// One port of one provider, with what dials and checks have shown of its health. It logs each change.
class Target {
 public:
  enum class State : std::uint8_t { unknown, up, down };

  struct Options {
    std::string label;
    std::uint16_t port = 0;
    bool optional = false;                            // nothing is wrong if it never answers
    bool proxy_protocol = false;                      // it expects a PROXY header
    const std::set<std::string>* draining = nullptr;  // the labels of the targets that take no new streams
    bool quiet = false;                               // it logs only at debug level
  };

  Target(event::Loop& loop, std::shared_ptr<Provider> provider, Options options);
  // The target for one port of this target's range. It has the same label, and is quiet, since most ports of a range
  // are closed.
  [[nodiscard]] std::shared_ptr<Target> for_offset(std::uint16_t offset) const;

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool draining() const { return draining_ != nullptr && draining_->contains(label_); }
  [[nodiscard]] bool unused() const { return optional_ && !in_use_; }
  // The latest failure's reason. Empty once every destination has recovered.
  [[nodiscard]] const std::string& last_error() const { return last_error_; }
  // Describes each destination that fails its check while others pass.
  [[nodiscard]] std::vector<std::string> partial_faults() const;
  // Whether the target has a destination, but no recent result from a dial or check.
  [[nodiscard]] bool stale() const;
  // The client info for towline's own probes and health checks.
  [[nodiscard]] ClientInfo probe_client() const {
    return {.peer = {}, .dialled = {}, .proxy_protocol = proxy_protocol_};
  }
  [[nodiscard]] const std::string& label() const { return label_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] Provider& provider() const { return *provider_; }
  [[nodiscard]] bool has(const Destination& each) const {
    return std::ranges::count(provider_->destinations(), each) > 0;
  }
  [[nodiscard]] bool ejected(const Destination& destination) const;
  // The destination for datagrams. There must be one.
  [[nodiscard]] Destination preferred() const;
  // Whether the destination has accepted and closed without a byte, and has not replied since.
  [[nodiscard]] bool hangs_up(const Destination& destination) const;
  [[nodiscard]] bool has_available() const;
  // Returns the destinations, ejected ones last, or none while it drains. If `leading` (this target is tried first),
  // the others are rotated.
  [[nodiscard]] std::vector<Candidate> candidates(bool leading);

  void record_attempt(const Destination& destination);
  void record_failure(const Destination& destination, std::string_view reason);
  void record_loop(const Destination& destination);
  // Records that the destination accepted, then closed without a byte. Until record_reply(), a connect alone no longer
  // counts as healthy.
  void record_hang_up(const Destination& destination, std::string_view reason);
  void record_reply(const Destination& destination);
  void record_unresolved() { report_down(provider_->last_error()); }
  // Records that the destination has taken datagrams for a while, and has neither answered nor refused them.
  void record_unanswered(const Destination& destination);
  // Records that the destination accepted a probe or check that sent nothing.
  void record_accepted(const Destination& destination);
  // Records a health check; an empty `fault` is a pass. A destination that fails is ejected until it passes, whatever
  // dials show. Returns its number of consecutive failures.
  unsigned record_checked(const Destination& destination, std::string_view fault, bool replied);

 private:
  template <class>
  friend struct upgrade::Conversion;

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
  void write_log(log::Level level, std::string message);
  void report_down(std::string_view reason);

  event::Loop& loop_;
  std::shared_ptr<Provider> provider_;
  std::string label_;
  std::uint16_t port_;
  bool optional_;
  bool proxy_protocol_;
  const std::set<std::string>* draining_;
  bool quiet_;
  State state_ = State::unknown;
  bool in_use_ = false;
  std::string reason_;  // why it was last down
  std::string last_error_;
  Duration heard_at_{0};
  std::map<Destination, FailedCheck> failed_checks_;
  std::optional<Destination> last_to_reply_;
  std::size_t rotation_ = 0;
  std::map<Destination, Failure> failures_;
  log::Throttle log_;
};

}  // namespace towline::target
