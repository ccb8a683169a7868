#pragma once

#include <vector>

#include "proxy/base/error.hpp"
#include "proxy/target/local_addresses.hpp"
#include "proxy/target/target.hpp"

namespace towline::target {

// The targets behind one port, and whose turn it is.
class Pool {
 public:
  Pool(io::Loop& loop, const ThisHost& this_host, std::vector<Target*> targets)
      : this_host_(this_host), targets_(std::move(targets)), starved_log_(loop) {}

  // Every address, in the order for the next connection: by rotation, and those that rest last.
  std::vector<Candidate> plan();
  // Whether a look-up is under way that may yield the first address of a target.
  [[nodiscard]] bool awaiting_names() const;
  [[nodiscard]] bool leads_back(const config::Endpoint& to) const { return this_host_.leads_back(to); }
  [[nodiscard]] const std::vector<Target*>& targets() const { return targets_; }

  // A dial failed through no fault of the target's.
  void note_starved(io::Error error);

 private:
  const ThisHost& this_host_;
  std::vector<Target*> targets_;
  std::size_t next_ = 0;
  log::Throttle starved_log_;
};

}  // namespace towline::target
