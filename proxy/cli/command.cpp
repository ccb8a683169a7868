#include "proxy/cli/command.hpp"

#include "proxy/cli/report.hpp"
#include "proxy/upgrade/upgrade_check.hpp"

namespace towline::cli {

std::span<const CommandRow> commands() {
  // The man page and the tests know a list of commands by the end of its heading.
  static constexpr const char* kRelay = "Relay commands";
  static constexpr const char* kCluster = "Cluster commands";
  static constexpr const char* kTunnel = "Tunnel commands";
  static constexpr const char* kRunning = "Operating commands";
  static constexpr const char* kBelow = "Subcommands";
  static constexpr const char* kHidden = "";
  static const std::vector<CommandRow> table{
      {kRelay, "forward", "Relay ports to one or more controllers", declare_forward},
      {kRelay, "run", "Relay the routes of a TOML file", declare_run},
      {kRelay, "check", "Validate a TOML file, and print its routes", declare_check},
      {kRelay, "service", "Install, start, stop or remove towline as a service", declare_service},
      {kBelow, "service install", "Run a command at boot, or for wsl at logon", declare_service_install},
      {kBelow, "service uninstall", "Remove all that install made", declare_service_uninstall},
      {kBelow, "service start", "Start an installed service", declare_service_start},
      {kBelow, "service stop", "Stop it, until the next boot or logon", declare_service_stop},
      {kBelow, "service list", "Show the installed services, and whether they run", declare_service_list},
      {kHidden, "service firewall", "How an install changes the Windows firewall", declare_service_firewall},
      {kHidden, "service run", "How Windows starts an installed service", declare_service_run},
      {kCluster, "doctor", "Check that a controller works from this host", declare_doctor},
      {kCluster, "rewrite", "Point a cluster's or a client's file at the relay", declare_rewrite},
      {kCluster, "bootstrap", "Relay while a command sets a controller up", declare_bootstrap},
      {kCluster, "wireguard", "Connect a node behind the NAT with those on the LAN", declare_wireguard},
      {kBelow, "wireguard add", "On the node behind the NAT: print the file for another node", declare_wireguard_add},
      {kBelow, "wireguard join", "On that other node: install the file", declare_wireguard_join},
      {kBelow, "wireguard list", "Show the other nodes, and whether they are connected", declare_wireguard_list},
      {kBelow, "wireguard remove", "Undo add or join", declare_wireguard_remove},
      {kTunnel, "gateway", "Expose the ports of controllers whose agents dial in", declare_gateway},
      {kTunnel, "invite", "Print a token with which an agent joins this gateway", declare_invite},
      {kTunnel, "agent", "Offer a controller's ports to a gateway, by dialling out", declare_agent},
      {kTunnel, "agents", "Show this gateway's agents, and when each was last seen", declare_agents},
      {kTunnel, "revoke", "Cut an agent off from this gateway", declare_revoke},
      {kRunning, "status", "Show a running relay's routes, targets and load", declare_status},
      {kRunning, "streams", "Show a running relay's open streams", declare_streams},
      {kRunning, "close", "Reset streams", declare_close},
      {kRunning, "drain", "Send no new streams to a target", declare_drain},
      {kRunning, "reload", "Have a running relay read its file again", declare_reload},
      {kRunning, "upgrade", "Have a running relay become the program now at its path", declare_upgrade},
      {kRunning, "log-level", "Show or change how much a running relay logs", declare_log_level},
      {kHidden, "complete", "", declare_complete},
      {kHidden, upgrade::kCheckCommand, "", declare_check_handover},
  };
  return table;
}

Exit run_command_line(std::vector<std::string> arguments, bool unattended) {
  const auto invocation = parse_arguments(std::move(arguments));
  if (!invocation) return invocation.error();
  invocation->options->unattended = unattended;
  if (invocation->starts_own_log) return invocation->run();
  const auto options = parse_log_flags(invocation->options->log);
  if (!options) return fail(Exit::bad_input, options.error());
  if (const auto started = log::start(*options); !started) return fail(Exit::failure, started.error());
  return invocation->run();
}

}  // namespace towline::cli
