#include "proxy/cli/instance.hpp"

#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {

Exit none_found(const Invocation& invocation) {
  if (invocation.instance) {
    return fail(Exit::failure, {.what = fmt::format("no towline called {} is running", quote(*invocation.instance)),
                                .fix = "`towline status` lists those that are."});
  }
  return fail(Exit::failure, {.what = "no towline is running",
                              .fix = "Start one, or run this in the container or network namespace where it runs."});
}

std::string listed(const std::vector<admin::Instance>& instances) {
  std::string text;
  for (const auto& [address, info, answer] : instances)
    text += fmt::format("  {:<20} pid {:<8} {}\n", address.name.empty() ? "?" : address.name, address.pid,
                        answer ? info.command : answer.error().what);
  return text + "Choose one with --name, by its name or its pid.";
}

std::expected<admin::Instance, Exit> choose_instance(const Invocation& invocation) {
  const auto instances = admin::find_instances(invocation.instance.value_or(""));
  if (instances.empty()) return std::unexpected(none_found(invocation));
  if (instances.size() > 1)
    return std::unexpected(fail(Exit::bad_input, {.what = "several are running", .fix = listed(instances)}));
  if (!instances.front().answer) return std::unexpected(fail(Exit::failure, instances.front().answer.error()));
  return instances.front();
}

Result<std::string> ask(const admin::Instance& instance, const std::string& request) {
  return instance.answer ? admin::ask_instance(instance.address, request, admin::kAnswerLimit) : instance.answer;
}

Exit report(const Result<admin::Done>& outcome) {
  if (!outcome) return fail(Exit::failure, outcome.error());
  const auto printed = print(printable(outcome->text) + "\n");
  if (outcome->warning) warn(*outcome->warning);
  return printed;
}

}  // namespace towline::cli
