#include "proxy/discovery/host_resolver.hpp"

#include "proxy/net/network.hpp"

namespace towline::discovery {
namespace {

Resolver::Options options_for_host(const std::string& host) {
  using namespace std::chrono_literals;
  Resolver::Options options{.find = nullptr, .interval = 5s, .retry = 5s, .min_interval = 500ms};
  if (IpAddress::parse(host)) return options;
  options.find = [host]() -> ResolveResult {
    auto found = net::resolve(host);
    if (found) return std::move(*found);
    return std::unexpected(ResolveError::transient(found.error()));
  };
  return options;
}

}  // namespace

HostResolver::HostResolver(event::Loop& loop, const std::string& host) : Resolver(loop, host, options_for_host(host)) {
  if (const auto address = IpAddress::parse(host)) set_addresses({*address});
  start([](const Problem& /*never_fatal*/) {});
}

}  // namespace towline::discovery
