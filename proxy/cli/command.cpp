#include "proxy/cli/command.hpp"

#include "proxy/cli/report.hpp"
#include "proxy/upgrade/upgrade_check.hpp"

namespace towline::cli {

std::span<const CommandRow> commands() {
  static constexpr bool kHidden = true;
  static const std::vector<CommandRow> table{
      {"forward", "Relay ports to one or more controllers", declare_forward},
      {"doctor", "Check that a controller works from this host", declare_doctor},
      {"rewrite", "Point a cluster's or a client's file at the relay", declare_rewrite},
      {"bootstrap", "Relay while a command sets a controller up", declare_bootstrap},
      {"wireguard", "Connect a node behind the NAT with those on the LAN", declare_wireguard},
      {"wireguard add", "On the node behind the NAT: print the file for another node", declare_wireguard_add},
      {"wireguard join", "On that other node: install the file", declare_wireguard_join},
      {"wireguard list", "Show the other nodes, and whether they are connected", declare_wireguard_list},
      {"wireguard remove", "Undo add or join", declare_wireguard_remove},
      {"gateway", "Expose the ports of controllers whose agents dial in", declare_gateway},
      {"invite", "Print a token with which an agent joins this gateway", declare_invite},
      {"revoke", "Cut an agent off from this gateway", declare_revoke},
      {"agents", "Show this gateway's agents, and when each was last seen", declare_agents},
      {"agent", "Offer a controller's ports to a gateway, by dialling out", declare_agent},
      {"run", "Relay the routes of a TOML file", declare_run},
      {"check", "Validate a TOML file, and print its routes", declare_check},
      {"status", "Show a running relay's routes, targets and load", declare_status},
      {"reload", "Have a running relay read its file again", declare_reload},
      {"upgrade", "Have a running relay become the program now at its path", declare_upgrade},
      {"streams", "Show a running relay's open streams", declare_streams},
      {"close", "Reset streams", declare_close},
      {"drain", "Send no new streams to a target", declare_drain},
      {"log-level", "Show or change how much a running relay logs", declare_log_level},
      {upgrade::kCheckCommand, "", declare_check_handover, kHidden},
      {"service", "Install, start, stop or remove towline as a service", declare_service},
      {"service install", "Run a command at boot, or for wsl at logon", declare_service_install},
      {"service uninstall", "Remove all that install made", declare_service_uninstall},
      {"service start", "Start an installed service", declare_service_start},
      {"service stop", "Stop it, until the next boot or logon", declare_service_stop},
      {"service list", "Show the installed services, and whether they run", declare_service_list},
      {"service firewall", "How an install changes the Windows firewall", declare_service_firewall, kHidden},
      {"service run", "How Windows starts an installed service", declare_service_run, kHidden},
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
