// `status` and `reload`.
#include "proxy/admin/status.hpp"

#include <thread>

#include "config/text.hpp"
#include "proxy/admin/instances.hpp"
#include "proxy/cli/report.hpp"
#include "proxy/io/process.hpp"

namespace towline::cli {
namespace {

using namespace std::chrono_literals;

// For the rates, and for the dials that the first question sets off.
constexpr Duration kBetweenLooks = 300ms;
constexpr int kMostLooks = 16;  // a dial takes 4 s to time out
constexpr Duration kBetweenFrames = 1s;
constexpr Duration kAnswerLimit = 30s;

Exit none_found(const Invocation& invocation) {
  if (invocation.instance) {
    return fail(Exit::failure,
                {.what = fmt::format("no towline called {} is running", config::quote(*invocation.instance)),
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
  for (const auto& [address, command, answer] : instances)
    text += fmt::format("  {:<20} pid {:<8} {}\n", address.name.empty() ? "?" : address.name, address.pid,
                        answer ? command : answer.error().what);
  return text + "Choose one with --name, by its name or its pid.";
}

}  // namespace

Exit status(const Invocation& invocation) {
  const auto instances = admin::find_instances(invocation.instance.value_or(""));
  if (instances.empty()) return none_found(invocation);
  if (instances.size() > 1)
    return print(invocation.json ? admin::instances_json(instances)
                                 : fmt::format("Several are running:\n{}\n", listed(instances)));
  const bool redraw = invocation.watch && !invocation.json && io::shows_colour(io::Output::out);
  auto before = ask(instances.front(), "status");
  for (int looks = 1; before; looks = std::min(looks + 1, kMostLooks)) {
    std::this_thread::sleep_for(invocation.watch && looks > 1 ? kBetweenFrames : kBetweenLooks);
    auto after = ask(instances.front(), "status");
    if (after && (invocation.watch || looks == kMostLooks || !admin::gist_of(*after).dialling)) {
      const auto text = invocation.json ? admin::status_json(*before, *after) : admin::status_text(*before, *after);
      const auto printed = print(redraw ? "\x1b[H\x1b[2J" + text : text);
      if (!invocation.watch || printed != Exit::success) return printed;
    }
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
  return outcome ? print(config::printable(*outcome) + "\n") : fail(Exit::failure, outcome.error());
}

}  // namespace towline::cli
