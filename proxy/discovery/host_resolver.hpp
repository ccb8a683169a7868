#pragma once

#include "proxy/discovery/resolver.hpp"
#include "proxy/net/saved_sockets.hpp"

namespace towline::discovery {

// Provides a fixed IP address, or looks a name up with the system's resolver. The first look-up begins at once.
class HostResolver final : public Resolver {
 public:
  HostResolver(event::Loop& loop, const std::string& host);

  // Uses the addresses from before an upgrade until a look-up succeeds, since the name servers may be down.
  void restore(const net::SavedName& saved);
  [[nodiscard]] net::SavedName save() const { return {.name = name(), .addresses = addresses()}; }

  [[nodiscard]] std::string server_name() const override { return name(); }
  [[nodiscard]] bool is_search() const override { return false; }
};

}  // namespace towline::discovery
