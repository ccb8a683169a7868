#include "proxy/base/encoding.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/invite_routes.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/state.hpp"
#include "proxy/os/private_file.hpp"
#include "proxy/os/process.hpp"
#include "proxy/tunnel/enrolment/agent_registry.hpp"

namespace towline::cli {
namespace {

Exit bad_flag(const std::string& flag, const Problem& found) {
  return fail(Exit::bad_input, {.what = located(flag, found.what), .fix = found.fix});
}

}  // namespace

Exit invite(const Invocation& invocation) {
  const auto& flags = invocation.invitation;
  const auto name = config::parse_agent_name(flags.name);
  if (!name) return bad_flag("", name.error());
  if (flags.address.empty()) {
    return bad_flag("", {.what = "--address is required",
                         .fix = "Give the HOST or HOST:PORT at which the agent can reach the gateway."});
  }
  const auto address = config::parse_gateway_address(flags.address);
  if (!address) return bad_flag("--address", address.error());
  const auto life = parse_duration(flags.expires);
  if (!life) return bad_flag("--expires", life.error());
  if (*life == Duration{0})
    return bad_flag("--expires", {.what = "the token would be of no use", .fix = "Give it up to 365d."});
  const auto directory = gateway_directory(invocation);
  if (!directory) return directory.error();

  const auto invitation = tunnel::invite(*directory, *name, *address, *life, flags.same_cluster);
  if (!invitation) return fail(Exit::failure, invitation.error());
  os::make_stdout_private();
  const auto printed = print(invitation->token.text() + "\n");
  // PowerShell treats any output on a redirected stderr as an error, so a script gets only what it must not miss.
  const bool on_terminal = os::is_terminal(os::Output::err);
  if (printed != Exit::success || (!on_terminal && invitation->same_cluster)) return printed;
  const auto routes = describe_routes(*invitation);
  if (on_terminal || routes.may_be_none) os::write_output(os::Output::err, routes.text);
  if (on_terminal) {
    os::write_output(
        os::Output::err,
        fmt::format("This token works once, within {}, for the gateway whose state is in {}.\nSave it in a file beside "
                    "the controller, and run there: towline agent --token-file FILE\nA gateway admits only private "
                    "clients by default. For others, give it --allow private --allow NETWORK.\n",
                    duration_text(*life), printable(path_text(*directory))));
  }
  return printed;
}

Exit revoke(const Invocation& invocation) {
  const auto name = config::parse_agent_name(invocation.invitation.name);
  if (!name) return bad_flag("", name.error());
  const auto directory = gateway_directory(invocation);
  if (!directory) return directory.error();
  if (const auto revoked = tunnel::revoke(*directory, *name); !revoked) return fail(Exit::failure, revoked.error());
  return print(fmt::format("{} is revoked. A running gateway cuts it off within seconds.\n", *name));
}

}  // namespace towline::cli
