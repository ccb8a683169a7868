#pragma once

#include <string>

#include "config/target.hpp"
#include "proxy/discovery/resolver.hpp"

namespace towline::discovery {

// Finds the address of a WSL 2 distro, which changes from boot to boot. WSL stops a distro 15 s after its last wsl.exe
// has ended, whatever runs in it, so `keepalive` keeps one wsl.exe running. Without it, a stopped distro stays stopped.
class WslResolver final : public Resolver {
 public:
  WslResolver(event::Loop& loop, const config::WslTarget& spec, bool keepalive);

  [[nodiscard]] bool is_guest() const override { return true; }
  [[nodiscard]] Result<void> check_platform() const override;

 private:
  void on_found() override;
  void start_keepalive();
  void on_keepalive_ended(const std::string& why);

  std::string distro_;
  bool keepalive_;
  Duration keepalive_since_{0};
  Duration pause_{0};
  event::Work keepalive_work_;
  event::Timer restart_;
  log::Throttle log_;
};

}  // namespace towline::discovery
