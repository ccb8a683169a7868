#include "proxy/admin/status.hpp"

#include <thread>

#include "proxy/cli/instance.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/cli/watch.hpp"

namespace towline::cli {
namespace {

using namespace std::chrono_literals;

// The pause between status requests. Rates need two samples, and the first request starts probes of the targets, which
// need time to finish.
constexpr Duration kStatusPollInterval = 300ms;
constexpr int kMaxStatusPolls = 16;  // a dial takes 4 s to time out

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

}  // namespace towline::cli
