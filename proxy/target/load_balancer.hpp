#pragma once

#include <vector>

#include "proxy/base/error.hpp"
#include "proxy/target/local_addresses.hpp"
#include "proxy/target/retry_queue.hpp"
#include "proxy/target/target.hpp"

namespace towline::target {

// Spreads the connections of one port over its targets, round-robin.
class LoadBalancer {
 public:
  LoadBalancer(event::Loop& loop, const LocalAddresses& local_addresses, std::vector<Target*> targets)
      : local_addresses_(local_addresses), targets_(std::move(targets)), retries_(loop), resource_log_(loop) {}

  // Returns every destination in the order for the next connection to try: round-robin, with ejected ones last.
  std::vector<Candidate> plan();
  // The destination for a new UDP flow. Its target is null if there is none. With `steady`, the choice among a target's
  // agents does not rotate.
  Candidate choose_for_flow(bool steady);
  // The target that stands for one of an earlier table. Null if this port has none.
  [[nodiscard]] Target* find(const std::string& label, std::uint16_t port) const;
  // Whether a look-up is under way that may yield the first address of a target.
  [[nodiscard]] bool awaiting_names() const;
  // Whether a target that takes new streams has been found, so that a dial tells whether this port is open there.
  [[nodiscard]] bool has_present() const;
  [[nodiscard]] bool is_own_listener(const Endpoint& to) const { return local_addresses_.is_own_listener(to); }
  [[nodiscard]] const std::vector<Target*>& targets() const { return targets_; }
  RetryQueue& retries() { return retries_; }

  // Logs a dial that failed for lack of local resources. It does not count against the target.
  void record_resource_error(Error error);

 private:
  const LocalAddresses& local_addresses_;
  std::vector<Target*> targets_;
  std::size_t next_ = 0;
  RetryQueue retries_;
  log::Throttle resource_log_;
};

}  // namespace towline::target
