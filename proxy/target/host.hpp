#pragma once

#include <string>
#include <vector>

#include "proxy/io/job.hpp"
#include "proxy/io/network.hpp"
#include "proxy/io/throttle.hpp"

namespace towline::target {

// The addresses of a target's host. A name is resolved off the loop, and its last good answer is kept.
class Host {
 public:
  Host(io::Loop& loop, std::string name);

  [[nodiscard]] const std::vector<config::IpAddress>& addresses() const { return addresses_; }
  [[nodiscard]] bool looking() const { return job_.running(); }
  // Why addresses() is empty.
  [[nodiscard]] std::string_view trouble() const;

  // After a failed dial: the host may have moved.
  void look_again();

 private:
  void look();
  void take(io::Addresses answer);

  io::Loop& loop_;
  std::string name_;
  bool literal_ = false;
  std::vector<config::IpAddress> addresses_;
  std::string error_;
  Duration answered_at_{0};
  io::Job job_;
  io::Timer timer_;
  log::Throttle log_;
};

}  // namespace towline::target
