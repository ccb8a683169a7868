#pragma once

#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/conversion.hpp"
#include "proxy/base/ip.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/event/work.hpp"
#include "proxy/target/provider.hpp"

namespace towline::discovery {

// Why a look-up gave no address.
struct ResolveError {
  enum class Kind : std::uint8_t {
    transient,    // the failure says nothing about the host, so the last addresses stay in use
    absent,       // the host is not there now
    pending,      // the host is not there yet, which is expected
    fatal,        // the host will not be there until the user does something
    conflicting,  // fatal, and the host needs the ports that this process listens on
  };

  Problem problem;
  Kind kind = Kind::transient;
};

using ResolveResult = std::expected<std::vector<IpAddress>, ResolveError>;
using Unresolved = std::unexpected<ResolveError>;

inline Unresolved unresolved(ResolveError::Kind kind, std::string what, std::string fix = "") {
  return Unresolved(ResolveError{.problem = {.what = std::move(what), .fix = std::move(fix)}, .kind = kind});
}

// A Provider that looks up the addresses of a target's host off the loop, one look-up at a time.
class Resolver : public target::Provider {
 public:
  struct Options {
    std::function<ResolveResult()> find;  // the blocking look-up; it must own all that it touches
    std::optional<Duration> interval;     // pause after a success; if unset, only refresh() repeats the look-up
    Duration retry;                       // pause after a failure
    Duration min_interval;                // shortest pause that refresh() can cause
  };

  // Begins the first look-up; later calls do nothing. `on_fatal` is called for a `fatal` error if the host has never
  // been found, and for a `conflicting` error at any time.
  void start(std::function<void(const Problem&)> on_fatal);
  // Runs `call` after the look-up that is under way has ended.
  void call_at_answer(event::Call& call) { at_answer_.push(call); }
  void refresh() override;
  target::DialResult connect(const target::Destination& destination, std::uint16_t port,
                             const target::ClientInfo& client_info) override;
  net::DatagramChannel::Opened open_channel(const target::Destination& destination, std::uint16_t port,
                                            const target::FlowInfo& flow) override;
  [[nodiscard]] std::optional<Endpoint> endpoint(const target::Destination& destination,
                                                 std::uint16_t port) const override {
    return Endpoint{.address = std::get<IpAddress>(destination), .port = port};
  }
  [[nodiscard]] std::string describe(const target::Destination& destination, std::uint16_t port) const override {
    return host_and_port(std::get<IpAddress>(destination).text(), port);
  }

  [[nodiscard]] const std::vector<target::Destination>& destinations() const override { return destinations_; }
  [[nodiscard]] const std::vector<IpAddress>& addresses() const { return addresses_; }
  [[nodiscard]] bool resolving() const override { return work_.running(); }
  [[nodiscard]] bool pending() const override { return !ever_found_ && failed_as(ResolveError::Kind::pending); }
  // Whether the last look-up called `on_fatal`.
  [[nodiscard]] bool fatal() const {
    return failed_as(ResolveError::Kind::conflicting) || (!ever_found_ && failed_as(ResolveError::Kind::fatal));
  }
  // Whether the host was found earlier, and now needs the ports that this process listens on.
  [[nodiscard]] bool needs_our_ports() const { return ever_found_ && failed_as(ResolveError::Kind::conflicting); }
  [[nodiscard]] bool ever_found() const { return ever_found_; }
  [[nodiscard]] bool awaits_first_answer() const { return resolving() && !ever_found_ && !last_error_; }
  [[nodiscard]] std::string last_error() const override {
    return last_error_ ? last_error_->problem.what : "the name look-up has not finished";
  }

  // Whether it searches for pods or a guest. A search can start programs, so it waits for start(), and is not made for
  // `towline check` or for a reload that is refused.
  [[nodiscard]] virtual bool is_search() const { return true; }
  // Whether it finds a virtual machine on this host. Routes always admit such a guest, and it may need their ports.
  [[nodiscard]] virtual bool is_guest() const { return false; }
  [[nodiscard]] virtual Result<void> check_platform() const { return {}; }
  [[nodiscard]] const std::string& name() const { return name_; }

 protected:
  // `name` is for the log. Without `options.find`, nothing is ever looked up.
  Resolver(event::Loop& loop, std::string name, Options options);
  void set_addresses(std::vector<IpAddress> addresses);
  [[nodiscard]] event::Loop& loop() const { return loop_; }
  [[nodiscard]] Options& options() { return options_; }
  [[nodiscard]] bool failed_as(ResolveError::Kind kind) const { return last_error_ && last_error_->kind == kind; }
  // Whether the last look-up succeeded, and ended at `time` or later.
  [[nodiscard]] bool found_since(Duration time) const { return ever_found_ && !last_error_ && answered_at_ >= time; }

 private:
  template <class>
  friend struct upgrade::Conversion;

  // Called after each look-up, also one that has failed.
  virtual void on_answer() {}
  void resolve();
  void on_addresses(std::vector<IpAddress> found);
  void on_error(const ResolveError& error);

  event::Loop& loop_;
  std::string name_;
  Options options_;
  std::function<void(const Problem&)> on_fatal_;
  std::vector<IpAddress> addresses_;
  std::vector<target::Destination> destinations_;  // addresses_, as Destinations
  std::optional<ResolveError> last_error_;         // unset after a success
  Duration answered_at_{0};
  bool ever_found_ = false;
  event::CallQueue at_answer_;
  event::Work work_;
  event::Timer timer_;
  log::Throttle log_;
};

}  // namespace towline::discovery
