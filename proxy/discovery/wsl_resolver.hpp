#pragma once

#include <string>

#include "config/target.hpp"
#include "proxy/discovery/resolver.hpp"

namespace towline::target {

// A WSL 2 distro, whose address changes from boot to boot. WSL stops a distro 15 s after its last wsl.exe has
// ended, whatever runs in it, so with `keepalive` one is held open. Without, a stopped distro is left stopped.
class WslGuest final : public Host {
 public:
  WslGuest(io::Loop& loop, const config::TargetSpec& spec, bool keepalive);

 private:
  void on_found() override;
  void hold();
  void on_released(const std::string& why);

  io::Loop& loop_;
  config::TargetSpec spec_;
  bool keepalive_;
  Duration held_since_{0};
  Duration pause_{0};
  io::Job holder_;
  io::Timer restart_;
  log::Throttle log_;
};

}  // namespace towline::target
