#pragma once

#include "proxy/discovery/resolver.hpp"

namespace towline::discovery {

// Provides a fixed IP address, or looks a name up with the system's resolver. The first look-up begins at once.
class HostResolver final : public Resolver {
 public:
  HostResolver(event::Loop& loop, const std::string& host);

  [[nodiscard]] std::string server_name() const override { return name(); }
  [[nodiscard]] bool is_search() const override { return false; }
};

}  // namespace towline::discovery
