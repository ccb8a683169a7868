#include "proxy/cli/instance.hpp"

#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"

namespace towline::cli {

void declare_instance_choice(Command& command, InstanceOptions& options) {
  command.option("--name", "NAME", &options.instance, "Which one, by name or pid, if several run");
  command.common_flags();
}

Exit none_found(const InstanceOptions& options) {
  if (options.instance) {
    return fail(Exit::failure, {.what = fmt::format("no towline called {} is running", quote(*options.instance)),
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

std::expected<admin::Instance, Exit> choose_instance(const InstanceOptions& options) {
  const auto instances = admin::find_instances(options.instance.value_or(""));
  if (instances.empty()) return std::unexpected(none_found(options));
  if (instances.size() > 1) return failed(Exit::bad_input, {.what = "several are running", .fix = listed(instances)});
  if (!instances.front().answer) return failed(Exit::failure, instances.front().answer.error());
  return instances.front();
}

}  // namespace towline::cli
