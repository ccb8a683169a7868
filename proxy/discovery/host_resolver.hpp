#pragma once

#include "proxy/discovery/resolver.hpp"
#include "proxy/net/network.hpp"

namespace towline::discovery {

// Provides a fixed IP address, or looks a name up with the system's resolver. The first look-up begins at once.
class HostResolver final : public Resolver {
 public:
  HostResolver(event::Loop& loop, const std::string& host) : Resolver(loop, host, options_for(host)) {
    if (const auto address = IpAddress::parse(host)) set_addresses({*address});
    start([](const Problem& /*never_fatal*/) {});
  }

  [[nodiscard]] std::string server_name() const override { return name(); }
  [[nodiscard]] bool is_search() const override { return false; }

 private:
  static Options options_for(const std::string& host) {
    using namespace std::chrono_literals;
    Options options{.find = nullptr, .interval = 5s, .retry = 5s, .min_interval = 500ms};
    if (IpAddress::parse(host)) return options;
    options.find = [host]() -> ResolveResult {
      auto found = net::resolve(host);
      if (found) return std::move(*found);
      return unresolved(ResolveError::Kind::transient, found.error());
    };
    return options;
  }
};

}  // namespace towline::discovery
