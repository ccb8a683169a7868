// Reads a Linux host's routes and addresses, as `ip` prints them or as /proc has them.
#include <algorithm>
#include <bit>
#include <charconv>
#include <vector>

#include "proxy/base/text.hpp"
#include "proxy/discovery/wsl_report.hpp"

namespace towline::discovery::wsl {
namespace {

using Words = std::vector<std::string_view>;

struct DefaultRoute {
  std::string_view device;
  std::optional<IpAddress> gateway;
  std::optional<IpAddress> source;
  std::uint64_t metric = 0;
};

struct Link {
  std::string_view device;
  CidrRange network;
};

struct Tables {
  std::vector<DefaultRoute> routes;
  std::vector<Link> addresses;  // a primary address comes before its secondaries
  std::vector<Link> subnets;    // match addresses to devices, since /proc names a device only for routes
};

Words words_of(std::string_view line) {
  Words words;
  for (const auto field : split(line, '\t')) {
    for (const auto word : split(field, ' ')) {
      if (!word.empty()) words.push_back(word);
    }
  }
  return words;
}

std::string_view after(const Words& words, std::string_view key) {
  const auto found = std::ranges::find(words, key);
  return words.end() - found > 1 ? found[1] : std::string_view();
}

// Parses the eight hexadecimal digits of a /proc/net/route field. No byte swap is needed: WSL is always little-endian.
std::optional<std::uint32_t> hexadecimal(std::string_view text) {
  std::uint32_t value = 0;
  const bool whole = text.size() == 8 && std::from_chars(text.begin(), text.end(), value, 16).ptr == text.end();
  return whole ? std::optional(value) : std::nullopt;
}

IpAddress to_address(std::uint32_t value) {
  return IpAddress::from_bytes(std::bit_cast<std::array<std::uint8_t, 4>>(value));
}

// Reads a line of /proc/net/route: Iface Destination Gateway Flags RefCnt Use Metric Mask ...
void read_proc_route(const Words& words, Tables& tables) {
  const auto destination = hexadecimal(words[1]);
  const auto gateway = hexadecimal(words[2]);
  const auto mask = hexadecimal(words[7]);
  if (!destination || !gateway || !mask) return;
  if (*mask == 0) {
    tables.routes.push_back({.device = words[0],
                             .gateway = to_address(*gateway),
                             .source = std::nullopt,
                             .metric = parse_number(words[6]).value_or(0)});
  } else if (*gateway == 0) {
    tables.subnets.push_back({words[0], {to_address(*destination), static_cast<unsigned>(std::popcount(*mask))}});
  }
}

Tables read_tables(std::string_view report) {
  Tables tables;
  std::optional<IpAddress> leaf;
  for (const auto line : split(report, '\n')) {
    const auto words = words_of(line);
    if (words.size() < 2) continue;
    if (words[0] == "default") {
      tables.routes.push_back({.device = after(words, "dev"),
                               .gateway = IpAddress::parse(after(words, "via")),
                               .source = IpAddress::parse(after(words, "src")),
                               .metric = parse_number(after(words, "metric")).value_or(0)});
    } else if (const auto network = CidrRange::parse(after(words, "inet"))) {
      tables.addresses.push_back({words[1], *network});
    } else if (words[0] == "|--") {
      leaf = IpAddress::parse(words[1]);
    } else if (leaf && line == "/32 host LOCAL") {
      for (const auto& [device, subnet] : tables.subnets) {
        if (subnet.contains(*leaf)) tables.addresses.push_back({device, {*leaf, subnet.bits}});
      }
    } else if (words.size() >= 8) {
      read_proc_route(words, tables);
    }
  }
  return tables;
}

bool is_inner_device(std::string_view device) {
  static constexpr std::array<std::string_view, 15> kPrefixes{"docker", "br-",    "cni",  "kube",      "flannel",
                                                              "cali",   "cilium", "veth", "virbr",     "lxc",
                                                              "lxd",    "tun",    "wg",   "tailscale", "podman"};
  return device == "lo" || std::ranges::any_of(kPrefixes, [&](auto prefix) { return device.starts_with(prefix); });
}

bool is_usable(const IpAddress& address) {
  // WSL's DNS tunnel puts 10.255.255.254 on the guest.
  return !address.is_loopback() && !address.is_any() && address != IpAddress::parse("10.255.255.254");
}

std::optional<IpAddress> source_of(const DefaultRoute& route, const std::vector<Link>& addresses) {
  std::vector<CidrRange> own;
  for (const auto& [device, network] : addresses) {
    if (device == route.device && is_usable(network.address)) own.push_back(network);
  }
  // The source that the route names goes first, and then an address in the gateway's subnet.
  const auto rank = [&](const CidrRange& network) {
    return std::pair(network.address == route.source, route.gateway && network.contains(*route.gateway));
  };
  return own.empty() ? std::nullopt : std::optional(std::ranges::max(own, {}, rank).address);
}

}  // namespace

std::optional<IpAddress> default_route_source(std::string_view report) {
  auto tables = read_tables(report);
  std::erase_if(tables.routes, [](const DefaultRoute& route) { return is_inner_device(route.device); });
  while (!tables.routes.empty()) {
    const auto best = std::ranges::min_element(tables.routes, {}, &DefaultRoute::metric);
    if (const auto source = source_of(*best, tables.addresses)) return source;
    tables.routes.erase(best);
  }
  return std::nullopt;
}

}  // namespace towline::discovery::wsl
