#include <fmt/core.h>

#include <algorithm>
#include <iostream>
#include <thread>

#include "config/presets.hpp"
#include "proxy/admin/status.hpp"
#include "proxy/base/encoding.hpp"
#include "proxy/base/json.hpp"
#include "proxy/base/text.hpp"
#include "proxy/base/text_file.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/load_config.hpp"
#include "proxy/cli/plan.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/service/wireguard_choice.hpp"
#include "proxy/service/wireguard_plan.hpp"

namespace towline::cli {
namespace {

using wireguard::Device;
using wireguard::Devices;
using wireguard::PeerStatus;

// WireGuard repeats a handshake after 5 s.
constexpr std::chrono::seconds kHandshakeLimit{12};
constexpr std::chrono::milliseconds kHandshakePoll{100};

struct DeviceOptions : CommonOptions {
  bool dry_run = false;
};

struct AddOptions : DeviceOptions {
  std::string node;
  std::string relay;
  bool force = false;
};

struct JoinOptions : DeviceOptions {
  std::string file;
};

struct RemoveOptions : DeviceOptions {
  std::optional<std::string> node;
};

void warn_of_other_commands(const wireguard::ParsedFile& file, const std::string& name) {
  if (!file.has_other_commands) return;
  warn({.what = fmt::format("{} has commands that towline does not write, and they are left out", printable(name)),
        .fix = "Put your own in a drop-in of the device's systemd unit."});
}

Exit change_device(const std::string& name, const Devices& devices, const Device& after, bool dry_run,
                   os::Output output = os::Output::out) {
  const auto before = devices.contains(name) ? std::optional(devices.at(name)) : std::nullopt;
  if (const auto file = wireguard::read_installed(name); before && file)
    warn_of_other_commands(*file, path_text(wireguard::file_path(name)));
  auto plan = service::plan_device(name, before, after);
  // Only a dry run shows what is in the files.
  for (auto& step : plan.steps) {
    if (!dry_run) step.description = step.description.substr(0, step.description.find(":\n"));
  }
  return run_steps(plan, dry_run, output);
}

bool is_connected(const IpAddress& node) {
  return std::ranges::any_of(wireguard::all_peers().value_or(std::vector<PeerStatus>()), [&](const PeerStatus& each) {
    return each.peer.address == node && each.state == PeerStatus::State::connected;
  });
}

Exit add_node(const AddOptions& options) {
  const auto node = wireguard::parse_node_address(options.node);
  if (!node) return fail(Exit::bad_input, node.error());
  const auto relay = parse_relay_address(options.relay, "--address");
  if (!relay) return fail(Exit::bad_input, relay.error());
  const auto lock = service::lock_wireguard();
  const auto devices = lock ? wireguard::read_devices() : std::unexpected(lock.error());
  if (!devices) return fail(Exit::failure, devices.error());
  auto guest = service::guest_device(*node, *relay, *devices);
  if (!guest) return fail(Exit::bad_input, guest.error());
  if (!options.force && is_connected(*node)) {
    return fail(Exit::failure, {.what = fmt::format("{} is connected, and a new key would cut it off", node->text()),
                                .fix = "Check the address. To replace that node's key, give --force."});
  }
  const config::HostPort endpoint{.host = relay->host, .port = guest->listen_port.value_or(0)};
  const Device theirs{.address = *node,
                      .private_key = wireguard::new_private_key(),
                      .listen_port = std::nullopt,
                      .mtu = guest->mtu,
                      .peers = {{.address = guest->address, .public_key = guest->public_key(), .relay = endpoint}}};
  guest->peers.push_back({.address = *node, .public_key = theirs.public_key(), .relay = std::nullopt});
  const auto changed = change_device(wireguard::kGuestDevice, *devices, *guest, options.dry_run,
                                     options.dry_run ? os::Output::out : os::Output::err);
  if (changed != Exit::success) return changed;
  if (options.dry_run) return print(fmt::format("would print the file for {}\nNothing was changed.\n", node->text()));
  os::make_stdout_private();
  const auto printed = print(wireguard::file_text(theirs));
  os::write_output(os::Output::err, fmt::format("Copy the file to {}, and run there: sudo towline wireguard join FILE\n"
                                                "If the relay at {} does not have {} yet, add that.\n",
                                                node->text(), endpoint.host, wireguard::relay_flag(endpoint.port)));
  return printed;
}

Exit await_handshake(const std::string& name, const Device& device) {
  const auto end = std::chrono::steady_clock::now() + kHandshakeLimit;
  for (;; std::this_thread::sleep_for(kHandshakePoll)) {
    const auto status = wireguard::status_of(name, device).front();
    if (status.state == PeerStatus::State::connected)
      return print(fmt::format("This node is connected to {}.\n", status.peer.address.text()));
    if (std::chrono::steady_clock::now() < end) continue;
    const auto [what, fix] = wireguard::explain_silence(status);
    return fail(Exit::failure,
                {.what = fmt::format("the device {} is installed, but {}", name, what),
                 .fix = fix + "\nIt keeps trying, and `towline wireguard list` shows when it connects."});
  }
}

Exit join_guest(const JoinOptions& options) {
  const auto shown = options.file == "-" ? "stdin" : options.file;
  const auto bytes = options.file == "-" ? read_text_bytes(std::cin, shown) : read_text_bytes(shown);
  const auto file = bytes ? wireguard::parse_file(decode_text(*bytes), shown) : std::unexpected(bytes.error());
  if (!file) return fail(Exit::bad_input, file.error());
  if (file->device.is_guest()) {
    return fail(Exit::bad_input, {.what = fmt::format("{} is the file of the node behind the NAT", shown),
                                  .fix = "Take the file that `towline wireguard add` has printed there."});
  }
  auto lock = service::lock_wireguard();
  const auto devices = lock ? wireguard::read_devices() : std::unexpected(lock.error());
  if (!devices) return fail(Exit::failure, devices.error());
  const auto name = service::name_for(file->device, *devices);
  if (!name) return fail(Exit::bad_input, name.error());
  warn_of_other_commands(*file, shown);
  if (const auto changed = change_device(*name, *devices, file->device, options.dry_run); changed != Exit::success)
    return changed;
  lock->reset();
  return options.dry_run ? print("Nothing was changed.\n") : await_handshake(*name, file->device);
}

Exit remove_devices(const std::vector<std::string>& names, bool dry_run) {
  service::InstallPlan plan;
  for (const auto& name : names) {
    std::ranges::move(service::removal_steps(name), std::back_inserter(plan.steps));
    if (const auto file = wireguard::read_installed(name); file && service::keeps_old_address(file->device)) {
      plan.warnings.push_back(
          {.what = fmt::format("this machine loses its first address, {}, with that", file->device.address.text()),
           .fix = "A cluster that knows it by that address needs it back, with `ip address add`."});
    }
  }
  return run_steps(plan, dry_run);
}

Exit remove_peer(const IpAddress& node, bool dry_run) {
  const auto devices = wireguard::read_devices();
  if (!devices) return fail(Exit::failure, devices.error());
  for (auto [name, device] : *devices) {
    if (std::erase_if(device.peers, [&](const wireguard::Peer& peer) { return peer.address == node; }) == 0) continue;
    return device.peers.empty() && !service::keeps_old_address(device) ? remove_devices({name}, dry_run)
                                                                       : change_device(name, *devices, device, dry_run);
  }
  return fail(Exit::failure, {.what = fmt::format("no device here leads to {}", node.text()),
                              .fix = "`towline wireguard list` shows the nodes."});
}

Exit remove_node(const RemoveOptions& options) {
  const auto node = options.node ? wireguard::parse_node_address(*options.node) : IpAddress();
  if (!node) return fail(Exit::bad_input, node.error());
  const auto lock = service::lock_wireguard();
  if (!lock) return fail(Exit::failure, lock.error());
  const auto names = wireguard::installed_names();
  if (names.empty()) return print("towline has no WireGuard device here.\n");
  const auto removed = options.node ? remove_peer(*node, options.dry_run) : remove_devices(names, options.dry_run);
  if (removed != Exit::success) return removed;
  if (options.dry_run) return print("Nothing was changed.\n");
  return print(fmt::format("{} is removed.\n", options.node ? node->text() : "WireGuard"));
}

Exit list_nodes(const ListingOptions& options) {
  static constexpr std::array kStates{"connected", "silent", "down"};
  const auto lock = service::lock_wireguard();
  const auto peers = lock ? wireguard::all_peers() : std::unexpected(lock.error());
  if (!peers) return fail(Exit::failure, peers.error());
  auto list = Json::array();
  std::vector<Row> rows{{"NODE", "STATE", "HANDSHAKE", "RECEIVED", "SENT", "DEVICE", "RELAY"}};
  for (const auto& [device, own_address, peer, state, since, received, sent] : *peers) {
    const auto* state_name = kStates.at(std::to_underlying(state));
    list.push_back({{"node", peer.address.text()},
                    {"state", state_name},
                    {"handshake_age_seconds", since ? Json(since->count()) : Json()},
                    {"received_bytes", received},
                    {"sent_bytes", sent},
                    {"device", device},
                    {"address", own_address.text()},
                    {"relay", peer.relay ? Json(peer.relay->text()) : Json()}});
    rows.push_back({peer.address.text(), state_name,
                    since ? age_text(static_cast<double>(since->count())) + " ago" : "never",
                    admin::size_text(static_cast<double>(received)), admin::size_text(static_cast<double>(sent)),
                    device, peer.relay ? peer.relay->text() : ""});
  }
  if (options.json) return print(json_text(Json{{"nodes", list}}) + "\n");
  return print(list.empty() ? "No node has been added or joined. See `towline wireguard --help`.\n"
                            : table_text(std::move(rows)));
}

void declare_dry_run(Command& command, DeviceOptions& options) {
  command.flag("--dry-run", &options.dry_run, "Print what would be done, and do nothing");
  command.common_flags();
}

}  // namespace

void declare_wireguard(Command& command) {
  command.footer(
      "Example, on the relay's host, on the node behind the NAT, and on a node of the LAN:\n"
      "  towline service install -- forward 172.29.77.2 --preset wireguard\n"
      "  towline wireguard add 192.168.1.31 --address 192.168.1.20 > worker.wg\n"
      "  towline wireguard join worker.wg");
}

void declare_wireguard_add(Command& command) {
  auto& options =
      command.runs(add_node, "Example:\n  towline wireguard add 192.168.1.31 --address 192.168.1.20 > worker.wg");
  command.operand("NODE", &options.node, "The IPv4 address of a node on the LAN");
  command.option("--address", "RELAY[:PORT]", &options.relay,
                 fmt::format("Where that node reaches the relay (default port: {})", config::kWireGuardPort));
  command.flag("--force", &options.force, "Also replace the key of a node that is connected");
  declare_dry_run(command, options);
}

void declare_wireguard_join(Command& command) {
  auto& options = command.runs(join_guest, "Example:\n  towline wireguard join worker.wg");
  command.operand("FILE", &options.file, "What `towline wireguard add` has printed, or - for stdin");
  declare_dry_run(command, options);
}

void declare_wireguard_list(Command& command) {
  auto& options = command.runs(list_nodes, "Example:\n  towline wireguard list");
  command.flag("--json", &options.json, "Print JSON");
  command.common_flags();
}

void declare_wireguard_remove(Command& command) {
  auto& options = command.runs(remove_node, "Example:\n  towline wireguard remove 192.168.1.31");
  command.optional_operand("NODE", &options.node, "The other node's address (default: all)");
  declare_dry_run(command, options);
}

}  // namespace towline::cli
