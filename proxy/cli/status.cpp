// `status` and `reload`.
#include "proxy/admin/status.hpp"

#include <thread>

#include "proxy/admin/instances.hpp"
#include "proxy/base/text.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/watch.hpp"

namespace towline::cli {
namespace {

using namespace std::chrono_literals;

// The pause between status requests. Rates need two samples, and the first request starts probes of the targets, which
// need time to finish.
constexpr Duration kStatusPollInterval = 300ms;
constexpr int kMaxStatusPolls = 16;  // a dial takes 4 s to time out
constexpr Duration kAnswerLimit = 30s;

Exit none_found(const Invocation& invocation) {
  if (invocation.instance) {
    return fail(Exit::failure, {.what = fmt::format("no towline called {} is running", quote(*invocation.instance)),
                                .fix = "`towline status` lists those that are."});
  }
  return fail(Exit::failure, {.what = "no towline is running",
                              .fix = "Start one, or run this in the container or network namespace where it runs."});
}

Result<std::string> ask(const admin::Instance& instance, const std::string& request) {
  return instance.answer ? admin::ask_instance(instance.address, request, kAnswerLimit) : instance.answer;
}

std::string listed(const std::vector<admin::Instance>& instances) {
  std::string text;
  for (const auto& [address, info, answer] : instances)
    text += fmt::format("  {:<20} pid {:<8} {}\n", address.name.empty() ? "?" : address.name, address.pid,
                        answer ? info.command : answer.error().what);
  return text + "Choose one with --name, by its name or its pid.";
}

}  // namespace

Exit status(const Invocation& invocation) {
  const auto instances = invocation.instance ? admin::find_instances(*invocation.instance) : admin::list_instances();
  if (instances.empty()) return none_found(invocation);
  if (instances.size() > 1)
    return print(invocation.json ? admin::instances_json(instances)
                                 : fmt::format("Several are running:\n{}\n", listed(instances)));
  if (invocation.watch)
    return watch_status([instance = instances.front()] { return ask(instance, "status"); }, invocation.json);
  auto before = ask(instances.front(), "status");
  for (int looks = 1; before; ++looks) {
    std::this_thread::sleep_for(kStatusPollInterval);
    auto after = ask(instances.front(), "status");
    if (after && (looks == kMaxStatusPolls || !admin::info_of(*after).dialling))
      return print(invocation.json ? admin::status_json(*before, *after) : admin::status_text(*before, *after));
    before = std::move(after);
  }
  return fail(Exit::failure, before.error());
}

Exit reload(const Invocation& invocation) {
  const auto instances = admin::find_instances(invocation.instance.value_or(""));
  if (instances.empty()) return none_found(invocation);
  if (instances.size() > 1) return fail(Exit::bad_input, {.what = "several are running", .fix = listed(instances)});
  const auto answer = ask(instances.front(), "reload");
  const auto outcome = answer ? admin::decode_outcome(*answer) : answer;
  return outcome ? print(printable(*outcome) + "\n") : fail(Exit::failure, outcome.error());
}

}  // namespace towline::cli
