#pragma once

#include <expected>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "proxy/base/ip.hpp"
#include "proxy/event/throttle.hpp"
#include "proxy/event/work.hpp"
#include "proxy/target/provider.hpp"

namespace towline::target {

// Why a look-up gave no address.
struct Trouble {
  enum class Kind : std::uint8_t {
    passing,      // it says nothing about the host, so the last addresses stay in use
    absent,       // the host is not there now
    awaited,      // the same, and that is to be expected
    hopeless,     // it will not be there until the user does something
    conflicting,  // the same, and it needs the ports that this process listens on
  };

  Problem problem;
  Kind kind = Kind::passing;
};

using Answer = std::expected<std::vector<config::IpAddress>, Trouble>;

// The addresses of a target's host, looked up off the loop, one look-up at a time.
class Host : public Source {
 public:
  struct Method {
    std::function<Answer()> find;     // it blocks, and owns all that it touches
    std::optional<Duration> refresh;  // between look-ups that succeed; none: only when asked
    Duration retry;                   // after one that fails
    Duration least_gap;               // however often it is asked
  };

  // An IP address, or a name for the system's resolver.
  Host(io::Loop& loop, const std::string& name);
  Host(io::Loop& loop, std::string name, Method method);

  // Begins the first look-up, once. `on_hopeless` is called if the host turns out so before it has ever been
  // found, or at any time if it needs our ports.
  void start(std::function<void(const Problem&)> on_hopeless);
  void look_again() override;
  Connection connect(const Place& place, std::uint16_t port, const Caller& caller) override;
  [[nodiscard]] std::optional<config::Endpoint> endpoint(const Place& place, std::uint16_t port) const override;
  [[nodiscard]] std::string describe(const Place& place, std::uint16_t port) const override;

  [[nodiscard]] const std::vector<Place>& places() const override { return places_; }
  [[nodiscard]] const std::vector<config::IpAddress>& addresses() const { return addresses_; }
  [[nodiscard]] bool looking() const override { return job_.running(); }
  [[nodiscard]] bool awaited() const override { return awaited_ && !ever_found_; }
  // The last look-up has called `on_hopeless`.
  [[nodiscard]] bool hopeless() const { return hopeless_; }
  // It has been in use, and now needs the ports that this process listens on.
  [[nodiscard]] bool needs_our_ports() const { return ever_found_ && hopeless_ && conflicting_; }
  [[nodiscard]] bool awaits_first_answer() const { return looking() && !ever_found_ && !trouble_; }
  [[nodiscard]] std::string trouble() const override { return trouble_.value_or("the name look-up has not finished"); }

 private:
  virtual void on_found() {}
  void look();
  void set_addresses(std::vector<config::IpAddress> addresses);
  void take(std::vector<config::IpAddress> found);
  void take(const Trouble& trouble);

  io::Loop& loop_;
  std::string name_;
  Method method_;
  std::function<void(const Problem&)> on_hopeless_;
  std::vector<config::IpAddress> addresses_;
  std::vector<Place> places_;  // the same again
  std::optional<std::string> trouble_;
  Duration answered_at_{0};
  bool ever_found_ = false;
  bool hopeless_ = false;
  bool conflicting_ = false;
  bool awaited_ = false;
  io::Job job_;
  io::Timer timer_;
  log::Throttle log_;
};

}  // namespace towline::target
