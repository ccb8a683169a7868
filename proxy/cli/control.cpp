// The commands that change a running process: `reload`, `upgrade`, `close`, `drain` and `log-level`.
#include "proxy/base/text.hpp"
#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {
namespace {

Exit send_request(const admin::Instance& instance, const std::string& request) {
  return report(admin::decode_outcome(ask(instance, request)));
}

Exit send_request(const Invocation& invocation, const std::string& request) {
  const auto instance = choose_instance(invocation);
  return instance ? send_request(*instance, request) : instance.error();
}

}  // namespace

Exit reload(const Invocation& invocation) {
  return send_request(invocation, "reload");
}

Exit upgrade(const Invocation& invocation) {
  const auto instance = choose_instance(invocation);
  return instance ? report(admin::upgrade_instance(*instance, {}, invocation.force)) : instance.error();
}

Exit close_streams(const Invocation& invocation) {
  for (const auto& id : invocation.operands) {
    if (!parse_number(trim(id)))
      return fail(Exit::bad_input, {.what = fmt::format("{} is not a stream's id", quote(id)),
                                    .fix = "`towline streams` shows the ids."});
  }
  const auto instance = choose_instance(invocation);
  if (!instance) return instance.error();
  auto worst = Exit::success;
  for (const auto& id : invocation.operands)
    worst = std::max(worst, send_request(*instance, fmt::format("close {}", trim(id))));
  return worst;
}

Exit drain(const Invocation& invocation) {
  // A target such as `agent port 6443` may be typed without quotes.
  const auto target = printable(trim(join(invocation.operands, " ")));
  return send_request(invocation, fmt::format("{} {}", invocation.undo ? "undrain" : "drain", target));
}

Exit log_level(const Invocation& invocation) {
  if (!invocation.new_log_level) return send_request(invocation, "log-level");
  const auto level = parse_log_level("LEVEL", *invocation.new_log_level);
  if (!level) return fail(Exit::bad_input, level.error());
  return send_request(invocation, fmt::format("log-level {}", log::kLevelNames.at(static_cast<std::size_t>(*level))));
}

}  // namespace towline::cli
